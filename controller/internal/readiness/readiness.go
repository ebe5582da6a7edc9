// Package readiness reads the Ready condition of an object of any type.
package readiness

import (
	"reflect"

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
	described, ok := v.Type().FieldByName(name)
	if !ok {
		return reflect.Value{}
	}
	value, _ := v.FieldByIndexErr(described.Index) // It fails for an embedded pointer that is nil.
	return value
}
