// Package readiness reads the Ready condition of an object of any type.
package readiness

import (
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Ready reports whether status.conditions has one of the type Ready whose status is True.
//
// It runs for every reconcile. So it looks at these fields alone, by the names that the API
// conventions give them in Go, where a conversion to JSON would copy the whole object.
func Ready(object metav1.Object) bool {
	if u, ok := object.(*unstructured.Unstructured); ok {
		found, _, _ := unstructured.NestedFieldNoCopy(u.Object, "status", "conditions")
		conditions, _ := found.([]any)
		for _, item := range conditions {
			if condition, _ := item.(map[string]any); condition["type"] == "Ready" {
				return condition["status"] == "True"
			}
		}
		return false
	}
	conditions := reflect.Indirect(field(field(reflect.ValueOf(object), "Status"), "Conditions"))
	if conditions.Kind() != reflect.Slice {
		return false
	}
	for i := range conditions.Len() {
		if condition := conditions.Index(i); field(condition, "Type").String() == "Ready" {
			return field(condition, "Status").String() == "True"
		}
	}
	return false
}

// field returns the zero Value unless v is a struct that has the field, or points to one.
func field(v reflect.Value, name string) reflect.Value {
	if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	index := indexOf(v.Type(), name)
	if index == nil {
		return reflect.Value{}
	}
	value, _ := v.FieldByIndexErr(index) // It fails for an embedded pointer that is nil.
	return value
}

type fieldName struct {
	of   reflect.Type
	name string
}

// indexes has the answers of indexOf. To search for a field that is missing or embedded takes microseconds.
var indexes sync.Map

// indexOf returns nil if a struct has no such field.
func indexOf(of reflect.Type, name string) []int {
	known, ok := indexes.Load(fieldName{of, name})
	if !ok {
		described, _ := of.FieldByName(name)
		known, _ = indexes.LoadOrStore(fieldName{of, name}, described.Index)
	}
	index, _ := known.([]int)
	return index
}
