package decision

import (
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

const (
	// ColdStart is the epoch of a cold start: see [View.Epoch].
	ColdStart = 1
	// maxVoid bounds the number of void terms and keepers that are remembered. One
	// that was forgotten is checked again.
	maxVoid = 4096
)

// A Standing is what an instance's own Lease and its environment's table give it.
type Standing struct {
	ID, DefaultEnvironment string
	// The rest is as the methods of [View] describe it.
	Partitions, Retained, Moving     format.Set
	Working, Leader, Follower, Valid bool
}

// A Builder makes one instance's views from its roster. It is not safe for concurrent use.
type Builder struct {
	roster      *roster.Roster
	environment string
	profile     *format.Profile

	last *View
	// epoch is the highest that a partition can have so far.
	epoch uint32
	// coldStart is the one table whose partitions get ColdStart as their epoch. It is zero if
	// there is none, and once the instance has owned a partition.
	coldStart tableVersion
	// void has the terms and keepers that tasks found to be gone. Views never
	// change, so it is copied before a change while voidShared says that one has it.
	void       map[Task]bool
	voidShared bool
	// Scratch space, so that a step in which nothing happens builds no View.
	environments []environmentView
	loans        []loanView
}

// A tableVersion names one table. Sequence numbers start again in each term.
type tableVersion struct {
	term     string
	sequence uint64
}

// NewBuilder returns a Builder whose last view is empty.
func NewBuilder(r *roster.Roster, environment string, profile *format.Profile) *Builder {
	return &Builder{roster: r, environment: environment, profile: profile, last: &View{}, epoch: ColdStart, voidShared: true}
}

// Last returns the latest view.
func (b *Builder) Last() *View { return b.last }

// HighestEpoch returns a number that is lower than the epoch of any partition that is yet to come.
func (b *Builder) HighestEpoch() uint32 { return b.epoch }

// NoteFirstList must follow the roster's first list, which alone can show a cold start.
func (b *Builder) NoteFirstList(now lease.Instant) {
	if e := b.roster.Ensure(b.environment); !e.Occupied(now) {
		b.coldStart = tableVersion{e.Data.Term, e.Data.Table.Sequence + 1}
	}
}

// DeclareVoid records that the term or keeper of a task is gone, for the views from the next on.
func (b *Builder) DeclareVoid(task Task) {
	if b.voidShared {
		if len(b.void) >= maxVoid {
			b.void = nil
		}
		fresh := make(map[Task]bool, len(b.void)+1)
		maps.Copy(fresh, b.void)
		b.void, b.voidShared = fresh, false
	}
	b.void[task] = true
}

// Next returns the view of the Leases as they are now. That is the last one if
// nothing has changed, unless anew asks for a new one in any case.
func (b *Builder) Next(own Standing, anew bool, now lease.Instant) *View {
	e, last := b.roster.Ensure(b.environment), b.last
	s := stateOf(b.roster, b.environment, b.profile)
	s.id, s.defaultEnvironment = own.ID, own.DefaultEnvironment
	s.owned, s.retained, s.moving = own.Partitions, own.Retained, own.Moving
	s.working, s.leader, s.follower, s.valid = own.Working, own.Leader, own.Follower, own.Valid
	b.environments, b.loans = appendEnvironments(b.roster, b.profile, b.environments[:0], b.loans[:0], last, now)
	canary, pauses := canaryInEffect(b.roster, s.defaultEnvironment, now), pausesInEffect(b.roster, now)

	if anew || s != last.viewState || !slices.Equal(b.loans, last.loans) || !slices.Equal(e.Data.Suspects, last.suspects) ||
		!slices.EqualFunc(b.environments, last.environments, environmentView.equal) || !canary.equal(&last.canary) || !pauses.equal(last.pauses) {
		b.last = &View{viewState: s, environments: slices.Clone(b.environments), loans: slices.Clone(b.loans), void: b.void, suspects: e.Data.Suspects, canary: canary, pauses: pauses}
		b.voidShared = true
		b.numberEpochs(b.last, last, e.Data.Table.Sequence)
	}
	return b.last
}

// numberEpochs fills in the epochs of a new view. A partition that the instance
// has owned without a break keeps its number, and the others get a new one.
func (b *Builder) numberEpochs(view, last *View, sequence uint64) {
	b.epoch++
	next := b.epoch
	if b.coldStart == (tableVersion{view.term, sequence}) {
		next = ColdStart
	}
	for p := range view.owned.All() {
		b.coldStart = tableVersion{}
		if view.epochs[p] = last.epochs[p]; last.epochs[p] == 0 || !view.Continues(last) {
			view.epochs[p] = next
		}
	}
}

// NewView returns the view of an imaginary instance of an environment that has
// every partition, for a tool that wants to know what [Decide] says there.
func NewView(r *roster.Roster, environment string, profile format.Profile, now lease.Instant) *View {
	view := &View{viewState: stateOf(r, environment, &profile), canary: canaryInEffect(r, profile.DefaultEnvironment, now)}
	view.owned, view.valid, view.leasesCurrent = format.Set{}.Complement(), true, true
	view.environments, view.loans = appendEnvironments(r, &profile, nil, nil, nil, now)
	return view
}

func stateOf(r *roster.Roster, self string, profile *format.Profile) viewState {
	s := viewState{
		self: self, defaultEnvironment: profile.DefaultEnvironment, namespaceHash: r.NamespaceHash(),
		since: r.ListedAt(), orphanGrace: time.Duration(profile.OrphanGraceSeconds) * time.Second,
	}
	if e := r.Environment(self); e != nil && e.Data.Term != "" {
		s.term, s.claim = e.Data.Term, format.Reference{Environment: self, Token: e.Data.Term}.String()
	}
	return s
}

// appendEnvironments appends the state of every environment and keeper. The last
// view, if any, knows since when an environment has been absent.
func appendEnvironments(r *roster.Roster, profile *format.Profile, environments []environmentView, loans []loanView, last *View, now lease.Instant) ([]environmentView, []loanView) {
	for _, e := range r.All() {
		if !e.Exists() {
			continue
		}
		v := environmentView{
			name: e.Name, term: e.Data.Term, ended: e.Data.Ended,
			presence: e.Presence(now), unreadable: e.Unreadable != nil, reserved: e.Reserved(now),
		}
		v.older = v.presence == roster.Running && !slices.ContainsFunc(e.Instances, func(i *roster.InstanceLease) bool {
			return i.Data.Role != format.Keeping && (i.Data.Format == 0 || slices.Contains(i.Data.Can, format.CanPutBack))
		})
		v.partitionsDifferently = slices.ContainsFunc(e.Instances, func(i *roster.InstanceLease) bool {
			return i.Data.ByNamespace != profile.ByNamespace && i.AtWork(now)
		})
		if v.presence == roster.Absent {
			v.absentSince = r.ListedAt()
			if last != nil && last.namespaceHash != "" {
				before := last.environment(e.Name)
				if v.absentSince = before.absentSince; before.presence != roster.Absent {
					v.absentSince = now
				}
			}
		}
		environments = append(environments, v)
		for _, i := range e.Instances {
			if i.Data.Role == format.Keeping {
				loans = append(loans, loanView{format.Reference{Environment: e.Name, Token: i.ID}, i.Keeps(now), i.Borrows})
			}
		}
	}
	return environments, loans
}
