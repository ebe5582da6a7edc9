package dryrun

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// An address is a field of a Service whose value the server gives to one Service at a time.
type address struct {
	// parent is the spec, or one of its ports.
	parent map[string]any
	name   string
}

func (a address) value() string { return fmt.Sprint(a.parent[a.name]) }

// addressFields returns the fields, whether or not they are set. The Service may be nil.
func addressFields(service object) []address {
	if service == nil {
		return nil
	}
	spec, _ := service.Object["spec"].(map[string]any)
	fields := []address{{spec, "clusterIP"}, {spec, "healthCheckNodePort"}}
	ports, _ := spec["ports"].([]any)
	for _, port := range ports {
		port, _ := port.(map[string]any)
		fields = append(fields, address{port, "nodePort"})
	}
	return fields
}

func addresses(service object) sets.Set[string] {
	values := sets.Set[string]{}
	for _, a := range addressFields(service) {
		if a.parent[a.name] != nil && a.value() != corev1.ClusterIPNone {
			values.Insert(a.value())
		}
	}
	return values
}

func (k key) isService() bool {
	return k.resource == corev1.SchemeGroupVersion.WithResource("services")
}

// noteFreed is called under the ledger's lock, before a change replaces the last one.
func (l *ledger) noteFreed(k key, c Change) {
	if !k.isService() {
		return
	}
	last := l.changes[k]
	for value := range addresses(last.Before).Difference(addresses(last.After)) {
		l.freed[value]--
	}
	for value := range addresses(c.Before).Difference(addresses(c.After)) {
		l.freed[value]++
	}
}

func (l *ledger) hasFreed(address string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.freed[address] > 0
}

// removeOwnAddresses takes out of a Service the addresses that a real run would get, and
// a dry run is refused: those that the server still counts as taken although the shadow has
// freed them, and those that a dry run has made up. restore puts them into the server's reply.
func (w writer) removeOwnAddresses(c Change, service object) (restore func(created object)) {
	if !w.key().isService() {
		return func(object) {}
	}
	own := addresses(c.After)
	original := addressFields(service.DeepCopy())
	var removed []int
	for i, a := range addressFields(service) {
		if a.parent[a.name] != nil && (own.Has(a.value()) || w.ledger.hasFreed(a.value())) {
			removed = append(removed, i)
			if delete(a.parent, a.name); a.name == "clusterIP" {
				delete(a.parent, "clusterIPs")
			}
		}
	}
	return func(created object) {
		fields := addressFields(created)
		for _, i := range removed {
			// A change of type takes an address away, and admission may take a port.
			if i >= len(fields) || fields[i].parent[fields[i].name] == nil {
				continue
			}
			a := fields[i]
			a.parent[a.name] = original[i].parent[a.name]
			if all, _ := a.parent["clusterIPs"].([]any); a.name == "clusterIP" && len(all) > 0 {
				all[0] = a.parent[a.name]
			}
		}
	}
}
