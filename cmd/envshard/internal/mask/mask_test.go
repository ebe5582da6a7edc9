package mask

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
)

func maskOf(documents ...string) Mask {
	var values Values
	for _, document := range documents {
		values.Learn([]byte(document))
	}
	return values.Mask()
}

func TestAValueIsLearnedFromEveryKindOfBody(t *testing.T) {
	for _, document := range []string{
		`{"data":{"a":"aHVudGVyMg=="}}`,
		`{"data":{"a":"aHVudGVyMgo="}}`, // With a line end, as echo leaves it.
		`{"data":{"a":"hunter2"}}`,      // Not base64.
		`{"data":{"gone":null},"stringData":{"number":1,"a":"hunter2"}}`,
		`{"items":[{"data":{"a":"aHVudGVyMg=="}}]}`,
		`{"type":"ADDED","object":{"data":{"a":"aHVudGVyMg=="}}}`,
		`{"metadata":{"annotations":{"example.com/original":"{\"stringData\":{\"a\":\"hunter2\"}}"}}}`,
		`[{"op":"remove","path":"/data/b"},{"op":"add","path":"/data/a","value":"aHVudGVyMg=="}]`,
		`[{"op":"add","path":"/stringData","value":{"a":"hunter2"}}]`,
		`[{"op":"replace","path":"","value":{"stringData":{"a":"hunter2"}}}]`,
	} {
		if got := maskOf(document).Text("not hunter2!"); got != "not ***!" {
			t.Errorf("after %s, got %q", document, got)
		}
	}
}

func TestText(t *testing.T) {
	m := maskOf(`{"stringData":{"a":"p<ss \"word\"","b":"secret","c":"secret-and-more","pin":"42","odd":"(x","empty":" "},"data":{"binary":"/w=="}}`, "", "null")
	for text, want := range map[string]string{
		`raw p<ss "word"`:             "raw ***",
		`Go "p<ss \"word\""`:          `Go "***"`,
		`JSON "p\u003css \"word\""`:   `JSON "***"`,
		"?q=p%3Css+%22word%22":        "?q=***",
		"c2VjcmV0, 736563726574":      "***, ***",
		"[115 101 99 114 101 116]":    "***",
		"secret-and-more, mysecretly": "***, my***ly",
		"42 42, but not 1420; a(x":    "*** ***, but not 1420; a***",
	} {
		if got := m.Text(text); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestAValueOfManyLinesIsHiddenHoweverItIsLaidOut(t *testing.T) {
	const line = "MC4CAQAwBQYDK2VwBCIEI"
	key := strings.Repeat(line+"\r\n", 500)
	m := maskOf(fmt.Sprintf(`{"stringData":{"key":%q,"password":"p<ss \"word\""}}`, key))
	logged, _ := json.Marshal(fmt.Sprintf("cannot use %q or %q", key, `p<ss "word"`))
	for _, text := range []string{"key: |\n  " + strings.ReplaceAll(key, "\r\n", "\n  "), string(logged), strconv.Quote(strconv.Quote(`p<ss "word"`))} {
		if got := m.Text(text); strings.Contains(got, line) || strings.Contains(got, "word") {
			t.Errorf("got %.100q", got)
		}
	}
}

func TestAHiddenChangeStillShows(t *testing.T) {
	var versions [2]map[string]any
	for i, document := range []string{
		`{"kind":"Pod","metadata":{"name":"first-value"},"env":["x=first-value","first-value","5432"],"shape":"first-value"}`,
		`{"kind":"Pod","metadata":{"name":"first-value"},"env":["x=second-value","first-value","5432","second-value"],"shape":{"a":"first-value"}}`,
	} {
		if err := json.Unmarshal([]byte(document), &versions[i]); err != nil {
			t.Fatal(err)
		}
	}
	maskOf(`{"stringData":{"a":"first-value","b":"second-value","port":"5432"}}`).Objects(versions[0], versions[1])
	const want = `[{"env":["x=*** (before)","***","5432"],"kind":"Pod","metadata":{"name":"first-value"},"shape":"***"},` +
		`{"env":["x=*** (after)","***","5432","***"],"kind":"Pod","metadata":{"name":"first-value"},"shape":{"a":"***"}}]`
	if got, _ := json.Marshal(versions); string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestANameIsNoSecretButAPasswordIs(t *testing.T) {
	for secret, want := range map[string]string{
		`{"username":"postgres","password":"hunter-two"}`:        `postgres:16 postgres://postgres:***@db-1.billing`,
		`{"POSTGRES_USER":"postgres\n","dbHost":"db-1.billing"}`: `postgres:16 postgres://postgres:hunter-two@db-1.billing`,
		`{"username":"postgres","password":"postgres"}`:          `postgres:16 ***://***:hunter-two@db-1.billing`,
		`{"anything":"db-1.billing"}`:                            `postgres:16 postgres://postgres:hunter-two@***`,
	} {
		object := map[string]any{"image": "postgres:16", "url": "postgres://postgres:hunter-two@db-1.billing"}
		maskOf(`{"stringData":`+secret+`}`).Objects(nil, object)
		if got := fmt.Sprint(object["image"], " ", object["url"]); got != want {
			t.Errorf("%s: got %q, want %q", secret, got, want)
		}
	}
	// Some services take a token as the user's name.
	const token = "ghp_4f9a1c77e0b2"
	object := map[string]any{"image": "registry/" + token + ":1"}
	if maskOf(`{"stringData":{"username":"`+token+`"}}`).Objects(nil, object); object["image"] != "registry/***:1" {
		t.Errorf("got %v", object)
	}
}
