package roster

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// These are for an observer whose watch leaves out the quiet Leases: see [lease.Selector].

// MarkQuiet takes the DELETED event with which such a watch says that a Lease has left it. It
// reports whether that Lease may only have become quiet, and has then noted that it has.
func (r *Roster) MarkQuiet(leaseName string, now lease.Instant) bool {
	name, id, _ := r.SplitName(leaseName)
	e := r.Environment(name)
	if e == nil {
		return false
	}
	i := e.Instance(id)
	if i == nil || i.Data.Role != format.Working {
		return false
	}
	record, exists := i.Record()
	if record.Quiet = exists && record.Holder != ""; record.Quiet {
		i.See(record, now)
	}
	return record.Quiet
}

// AssumeQuietRenewed counts each quiet instance that is in a table as just renewed. A leader is
// the exception: nobody vouches for that one, so it must be heard.
func (r *Roster) AssumeQuietRenewed(now lease.Instant) {
	for _, e := range r.environments {
		for _, a := range e.Data.Table.Assignments {
			if i := e.Instance(a.ID); i.quiet() && i.ID != e.Lease.Holder {
				i.Restart(now)
				i.LastRenewedAt = now
			}
		}
	}
}

// HasQuiet reports whether any instance's Lease is quiet.
func (e *EnvironmentLease) HasQuiet() bool {
	return slices.ContainsFunc(e.Instances, (*InstanceLease).quiet)
}

func (i *InstanceLease) quiet() bool {
	record, exists := i.Record()
	return exists && record.Quiet
}
