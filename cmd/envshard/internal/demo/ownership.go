package demo

import (
	"context"
	"fmt"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/lease"
)

// partitions reads the Leases, and returns each process's partitions by its name.
func (s *stage) partitions(ctx context.Context) (map[string]format.Set, error) {
	var leases coordinationv1.LeaseList
	if err := s.client.List(ctx, &leases, client.InNamespace(leaseNamespace)); err != nil {
		return nil, err
	}
	listed := lease.Event{Type: lease.Listed}
	for i := range leases.Items {
		listed.Records = append(listed.Records, lease.RecordOf(&leases.Items[i]))
	}
	// One look cannot tell who is alive, so the time is of no account.
	var now lease.Instant
	roster := roster.New(operator, leaseNamespace, leaseDuration)
	roster.Observe(listed, now)

	// An instance's identity ends the name of the Lease that its process created.
	created, err := s.cluster.Audit(sandbox.Filter{Verb: "create", Resource: "leases", Succeeded: true})
	if err != nil {
		return nil, err
	}
	partitions := map[string]format.Set{}
	for _, environment := range roster.Environments(now) {
		for _, member := range environment.Instances {
			for _, request := range created {
				if strings.HasSuffix(request.Name, "."+member.ID) {
					partitions[request.User] = member.Partitions
				}
			}
		}
	}
	return partitions, nil
}

// balanced checks that each environment's running processes have all of its
// partitions, in even shares.
func (s *stage) balanced(ctx context.Context) error {
	partitions, err := s.partitions(ctx)
	if err != nil {
		return err
	}
	all := format.Set{}.Complement().Len()
	size, held := map[string]int{}, map[string]int{}
	for _, i := range s.instances {
		size[i.environment]++
		held[i.environment] += partitions[i.name].Len()
	}
	for _, i := range s.instances {
		if share := partitions[i.name].Len(); share < all/size[i.environment] || held[i.environment] != all {
			return fmt.Errorf("%s has %d of %d partitions, and %s as a whole %d", i.name, share, all, i.environment, held[i.environment])
		}
	}
	return nil
}

// owners returns, for each Token's name, the process that its claim and the
// Leases give it to.
func (s *stage) owners(ctx context.Context) (map[string]string, error) {
	partitions, err := s.partitions(ctx)
	if err != nil {
		return nil, err
	}
	tokens, err := s.tokens(ctx)
	if err != nil {
		return nil, err
	}
	owners := map[string]string{}
	for _, token := range tokens {
		partition := format.PartitionOf(token.Namespace, token.Name, false)
		for _, i := range s.instances {
			if token.Labels[s.keys.Holder] == i.environment && partitions[i.name].Has(partition) {
				owners[token.Name] = i.name
			}
		}
	}
	return owners, expect("Tokens with an owner", len(owners), len(tokens))
}

// writtenByOwners checks that nobody but its owner wrote a Token or its Secret,
// which has the same name.
func writtenByOwners(writes []sandbox.Request, owners map[string]string) error {
	for _, write := range writes {
		if owner := owners[write.Name]; write.User != owner {
			return fmt.Errorf("%s belongs to %s, yet the audit log has: %s", write.Name, owner, write)
		}
	}
	return nil
}

// countOwned returns how many Tokens a process has.
func countOwned(owners map[string]string, name string) (count int) {
	for _, owner := range owners {
		if owner == name {
			count++
		}
	}
	return count
}
