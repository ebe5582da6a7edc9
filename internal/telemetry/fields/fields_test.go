package fields

import (
	"hash/maphash"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestPathsNameFieldsAndNoValues(t *testing.T) {
	for _, c := range []struct {
		kind       types.PatchType
		body, want string
	}{
		{types.MergePatchType, `{"metadata":{"resourceVersion":"1","labels":{"a.b/c":"SECRET"}},"data":{"gone":null},"list":[]}`, "data.gone list metadata.labels[a.b/c]"},
		{types.MergePatchType, `{"spec":{"env":[{"name":"SECRET","value":"SECRET"}]}}`, "spec.env"},
		{types.MergePatchType, `{"data":{"\u001b[2J":"SECRET"}}`, `data["\x1b[2J"]`},
		{types.StrategicMergePatchType, `{"metadata":{"$deleteFromPrimitiveList/finalizers":["SECRET"],"$setElementOrder/x":["SECRET"]}}`, "metadata.finalizers"},
		{types.ApplyYAMLPatchType, "kind: Secret\nmetadata: {name: ci}\nstringData: {token: SECRET}", "stringData.token"},
		{types.JSONPatchType, `[{"op":"test","path":"/metadata/uid","value":"SECRET"},{"op":"add","path":"/metadata/annotations/a~1b~0","value":"SECRET"},
			{"op":"add","path":"/metadata/finalizers/-","value":"SECRET"},{"op":"replace","path":"/spec/env/0/value","value":"SECRET"},
			{"op":"move","from":"/a","path":"/b"},{"op":"remove","path":"/c"}]`, "a b c metadata.annotations[a/b~] metadata.finalizers spec.env"},
		{types.JSONPatchType, `SECRET`, ""},
	} {
		if got := strings.Join(ReadPatch(maphash.MakeSeed(), c.kind, []byte(c.body)).Paths(10), " "); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.body, got, c.want)
		}
	}
}

func TestAFinalizerPatchTouchesOnlyItsOwnEntry(t *testing.T) {
	for _, body := range []string{
		`[{"op":"add","path":"/metadata/finalizers/-","value":"ours"}]`,
		`[{"op":"test","path":"/metadata/finalizers/1","value":"ours"},{"op":"remove","path":"/metadata/finalizers/1"}]`,
	} {
		patch := ReadPatch(maphash.MakeSeed(), types.JSONPatchType, []byte(body))
		if !patch.Touches(finalizers.item("ours")) || patch.Touches(finalizers.item("theirs")) {
			t.Errorf("%s: got %v", body, patch)
		}
	}
}

func TestManagerOfEachField(t *testing.T) {
	object, _ := ReadObject(maphash.MakeSeed(), []byte(`{
		"metadata":{"finalizers":["a/b"],"managedFields":[
			{"manager":"first","fieldsV1":{"f:metadata":{"f:finalizers":{".":{},"v:\"a/b\"":{}}},"f:spec":{"f:containers":{"k:{\"name\":\"app\"}":{"f:name":{}}}}}},
			{"manager":"second","fieldsV1":{"f:spec":{"f:args":{},"f:containers":{"k:{\"name\":\"app\"}":{"f:image":{}}}}}}]},
		"spec":{"args":["x"],"replicas":1,"containers":[{"name":"app","image":"x"}]}}`))
	want := map[string]string{
		"metadata.finalizers[a/b]": "first", "spec.containers[name=app].name": "first",
		"spec.containers[name=app].image": "second", "spec.args[0]": "second", "spec.replicas": "",
	}
	if len(object.Values) != len(want) {
		t.Errorf("got %d fields", len(object.Values))
	}
	for path := range object.Values {
		if manager, ok := want[path.String()]; !ok || object.Manager(path, "us") != manager {
			t.Errorf("%s: got %q, want %q", path, object.Manager(path, "us"), manager)
		}
	}
}

func TestTheRivalIsTheManagerOfTheFieldItself(t *testing.T) {
	const (
		theMap     = `{"f:data":{}}`
		theKey     = `{"f:data":{"f:token":{}}}`
		anotherKey = `{"f:data":{"f:other":{}}}`
		asAString  = `{"f:stringData":{"f:token":{}}}`
	)
	for _, c := range []struct{ ours, theirs, want string }{
		{theMap, theKey, "them"},
		{theKey, theKey, "them"},
		{theKey, asAString, "them"},
		{theMap, theMap, "them"},
		{theKey, theMap, "us"}, // Another process goes by our name.
		{theMap, anotherKey, ""},
		{`{}`, `{}`, ""},
	} {
		object, _ := ReadObject(maphash.MakeSeed(), []byte(`{"data":{"token":"x"},"metadata":{"managedFields":[
			{"manager":"us","fieldsV1":`+c.ours+`},{"manager":"them","fieldsV1":`+c.theirs+`}]}}`))
		if got := object.Manager(data.Key("token"), "us"); got != c.want {
			t.Errorf("ours %s, theirs %s: got %q, want %q", c.ours, c.theirs, got, c.want)
		}
	}
}

func FuzzAnyBody(f *testing.F) {
	f.Add(`{"a":{"\u0000":[[],{"name":""}],"$patch":null},"metadata":{"managedFields":[{"fieldsV1":{"k:":{}}}]}}`)
	f.Add(`[{"op":"add","path":"","value":{}},{"op":"move"},null]`)
	f.Add("null")
	f.Fuzz(func(t *testing.T, body string) {
		seed := maphash.MakeSeed()
		for _, kind := range []types.PatchType{types.JSONPatchType, types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType} {
			for _, path := range ReadPatch(seed, kind, []byte(body)).Paths(8) {
				if strings.ContainsAny(path, "\x00\x1b\n") || len(path) > maxShown+3 {
					t.Errorf("unfit to print: %q", path)
				}
			}
		}
		object, _ := ReadObject(seed, []byte(body))
		for path := range object.Values {
			object.Manager(path, "us")
		}
	})
}

func TestTheAuthorOfAChangeIsNeverGuessed(t *testing.T) {
	const managed = `"metadata":{"managedFields":[
		{"manager":"web","fieldsV1":{"f:shared":{},"f:ports":{"k:{\"port\":80,\"protocol\":\"TCP\"}":{"f:to":{}}}}},
		{"manager":"tls","fieldsV1":{"f:shared":{},"f:ports":{"k:{\"port\":443,\"protocol\":\"TCP\"}":{"f:to":{}}}}}]}`
	seed := maphash.MakeSeed()
	read := func(to, rest string) Object {
		object, _ := ReadObject(seed, []byte(`{`+managed+`,"ports":[{"port":80,"protocol":"TCP","to":1},{"port":443,"protocol":"TCP","to":`+to+`}],`+rest+`}`))
		return object
	}
	before, after := read("1", `"shared":1,"gone":1`), read("2", `"shared":2`)
	changed := Changed(before, after)
	if names, authors := strings.Join(Names(changed, 8), " "), strings.Join(Authors(before, after, changed), " "); names != "gone ports shared" || authors != "tls" {
		t.Errorf("%q changed %q", authors, names)
	}
}

func TestAnItemThatHasOnlyMovedNamesNoAuthor(t *testing.T) {
	const (
		managed = `"metadata":{"managedFields":[
			{"manager":"web","fieldsV1":{"f:list":{"v:80":{},"k:{\"port\":80}":{"f:port":{}},"k:{\"path\":\"/a\"}":{"f:name":{},"f:path":{},"f:sub":{}}}}},
			{"manager":"tls","fieldsV1":{"f:list":{"v:443":{},"k:{\"port\":443}":{"f:port":{}},"k:{\"path\":\"/b\"}":{"f:name":{},"f:path":{},"f:sub":{}}}}}]}`
		a, b = `{"name":"v","path":"/a","sub":"1"}`, `{"name":"v","path":"/b","sub":"2"}`
	)
	seed := maphash.MakeSeed()
	read := func(items string) Object {
		object, _ := ReadObject(seed, []byte(`{`+managed+`,"list":[`+items+`]}`))
		return object
	}
	for _, c := range []struct{ before, after, want string }{
		{`80,443`, `443`, ""},
		{`{"port":80},{"port":443}`, `{"port":443}`, ""},
		{`{"port":22},{"port":443}`, `{"port":443},{"port":80}`, "web"},
		{`{"port":80}`, `{"port":80},{"port":443}`, "tls"},
		// Two items have one name.
		{a + "," + b, strings.Replace(a, "1", "3", 1) + "," + b, "web"},
		{a + "," + b, a + "," + strings.Replace(b, "2", "3", 1), "tls"},
		{a + "," + b, b, ""},
		{b, a + "," + b, "web"},
		// Two named items swap their values.
		{a + `,{"name":"w","path":"/b","sub":"2"}`, strings.Replace(a, "1", "2", 1) + `,{"name":"w","path":"/b","sub":"1"}`, "tls web"},
	} {
		before, after := read(c.before), read(c.after)
		changed := Changed(before, after)
		if names, authors := strings.Join(Names(changed, 8), " "), strings.Join(Authors(before, after, changed), " "); names != "list" || authors != c.want {
			t.Errorf("from %s to %s: %q changed %q, want %q", c.before, c.after, authors, names, c.want)
		}
	}
}
