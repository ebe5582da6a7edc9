package marks

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/buger/jsonparser"
	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/wire"
)

// This file edits the metadata of encoded objects, and leaves all their other bytes alone.
// Decoding protobuf would need every kind's Go type. Decoding and encoding JSON takes eight times
// as long, with 676 allocations in place of 37. BenchmarkEditObject measures that.

// An editor is given an object's labels, annotations and resourceVersion, and may replace them.
type editor func(*metav1.ObjectMeta)

var protobufMagic = []byte(wire.ProtobufMagic)

// editObject returns a body that it cannot read as it is. Whoever gets it reports that.
func editObject(body []byte, edit editor) []byte {
	if bytes.HasPrefix(body, protobufMagic) {
		return editEnvelope(body, func(object []byte) []byte { return editMessage(object, edit) })
	}
	var before metav1.ObjectMeta
	before.ResourceVersion, _ = jsonparser.GetString(body, "metadata", "resourceVersion")
	before.Labels, before.Annotations = readMap(body, "labels"), readMap(body, "annotations")
	after := before
	edit(&after)
	if !maps.Equal(before.Labels, after.Labels) {
		body = setMap(body, "labels", after.Labels)
	}
	if !maps.Equal(before.Annotations, after.Annotations) {
		body = setMap(body, "annotations", after.Annotations)
	}
	if before.ResourceVersion != after.ResourceVersion {
		version, _ := json.Marshal(after.ResourceVersion) // Strings always marshal.
		body = set(body, version, "metadata", "resourceVersion")
	}
	return body
}

func readMap(object []byte, name string) (m map[string]string) {
	if encoded, _, _, err := jsonparser.Get(object, "metadata", name); err == nil {
		_ = json.Unmarshal(encoded, &m)
	}
	return m
}

func setMap(object []byte, name string, m map[string]string) []byte {
	if len(m) == 0 {
		return jsonparser.Delete(slices.Clone(object), "metadata", name)
	}
	encoded, _ := json.Marshal(m) // Strings always marshal.
	return set(object, encoded, "metadata", name)
}

func set(document, value []byte, path ...string) []byte {
	if edited, err := jsonparser.Set(slices.Clone(document), value, path...); err == nil {
		return edited
	}
	return document
}

// editJSON replaces the value at a path, if there is one.
func editJSON(document []byte, edit func([]byte) []byte, path ...string) []byte {
	value, kind, _, err := jsonparser.Get(document, path...)
	if err != nil || kind == jsonparser.Null {
		return document
	}
	return set(document, edit(value), path...)
}

func editList(body []byte, edit editor) []byte {
	if bytes.HasPrefix(body, protobufMagic) {
		return editEnvelope(body, func(list []byte) []byte {
			return editField(list, 2, func(item []byte) []byte { return editMessage(item, edit) })
		})
	}
	return editJSON(body, func(items []byte) []byte {
		var edited [][]byte
		_, _ = jsonparser.ArrayEach(items, func(item []byte, _ jsonparser.ValueType, _ int, _ error) {
			edited = append(edited, editObject(item, edit))
		})
		return slices.Concat([]byte("["), bytes.Join(edited, []byte(",")), []byte("]"))
	}, "items")
}

// editEnvelope edits the message in a runtime.Unknown.
func editEnvelope(body []byte, edit func([]byte) []byte) []byte {
	return slices.Concat(protobufMagic, editField(body[len(protobufMagic):], 2, edit))
}

// editMessage edits an object's message, whose first field is its metadata.
func editMessage(object []byte, edit editor) []byte {
	return editField(object, 1, func(encoded []byte) []byte {
		var metadata metav1.ObjectMeta
		if metadata.Unmarshal(encoded) != nil {
			return encoded
		}
		edit(&metadata)
		edited, _ := metadata.Marshal() // It has just been unmarshalled.
		return edited
	})
}

// editField replaces each length-delimited field of one number.
func editField(message []byte, number protowire.Number, edit func([]byte) []byte) []byte {
	edited := make([]byte, 0, len(message))
	for rest := message; len(rest) > 0; {
		n, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			return message
		}
		if n == number && kind == protowire.BytesType {
			tag := protowire.SizeTag(n)
			value, _ := protowire.ConsumeBytes(rest[tag:])
			edited = protowire.AppendBytes(append(edited, rest[:tag]...), edit(value))
		} else {
			edited = append(edited, rest[:size]...)
		}
		rest = rest[size:]
	}
	return edited
}
