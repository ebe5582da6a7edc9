package cli

import (
	"encoding/json"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

// A forged instance is a Lease that the test writes, for what no process on
// this machine would: another host, another clock, or text meant for a terminal.
type forged struct {
	environment, id string
	role            format.Role
	host, version   string
	clockOffset     time.Duration
	silent          bool
}

func (s *site) forgedLease(namespace, name string, record []byte) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: s.name + "." + name,
		Labels:      map[string]string{"envshard.dev/operator": s.name},
		Annotations: map[string]string{"envshard.dev/record": string(record)},
	}}
}

func (s *site) forgeInstance(f forged) {
	s.t.Helper()
	record, err := json.Marshal(struct {
		Format  int         `json:"format"`
		Role    format.Role `json:"role"`
		Host    string      `json:"host"`
		Version string      `json:"version"`
	}{1, f.role, f.host, f.version})
	harness.Must(s.t, err)
	now := func() *metav1.MicroTime { return new(metav1.NewMicroTime(time.Now().Add(f.clockOffset))) }
	lease := s.forgedLease(s.leaseNamespace, f.environment+"."+f.id, record)
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &f.id, LeaseDurationSeconds: new(int32(10)), RenewTime: now()}
	cluster.Create(s.t, lease)
	if f.silent {
		return
	}
	var renewing sync.WaitGroup
	s.t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		for ctx := s.t.Context(); ctx.Err() == nil; time.Sleep(time.Second) {
			lease.Spec.RenewTime = now()
			if err := cluster.Client.Update(ctx, lease); err != nil && ctx.Err() == nil {
				s.t.Errorf("cannot renew %s: %v", lease.Name, err)
				return
			}
		}
	})
}

// forgeEnvironment writes a Lease that describes an operator of Tokens with the given keys.
func (s *site) forgeEnvironment(namespace, name string, keys format.Keys) {
	s.t.Helper()
	record, err := json.Marshal(struct {
		Format  int            `json:"format"`
		Profile format.Profile `json:"profile"`
	}{1, format.Profile{DefaultEnvironment: name, Keys: keys, Kinds: []format.Kind{
		{Group: "courier.envshard.dev", Version: "v1alpha1", Kind: "Token", Resource: "tokens", Namespaced: true},
	}}})
	harness.Must(s.t, err)
	cluster.Create(s.t, s.forgedLease(namespace, name, record))
}
