package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

// maxDeleted is how many deleted members are remembered, since their Events and children may arrive late.
const maxDeleted = 1024

// A Family is one object, whatever it owns at any depth, and the Events of all of
// them. The server cannot select by owner, so the children are found in the
// metadata of their kinds. Only the family's own members are watched in full.
type Family struct {
	connection *Connection
	content    dynamic.Interface
	heads      metadata.Interface
	// secrets is for the one goroutine that calls [Family.Secrets].
	secrets map[string]*secretReader
	// listing counts the streams that have yet to list for the first time.
	listing sync.WaitGroup

	mu      sync.Mutex
	members map[types.UID]bool
	// deleted has the members that no longer exist, oldest first.
	deleted []types.UID
	// strangers have an owner, and eventsOfStrangers are about some object,
	// that is not a member. It may become one: each kind has a watch of its own.
	strangers, eventsOfStrangers waitingRoom
	pending                      []Version
	// down has the streams that are failing.
	down map[*stream]bool
}

// NewFamily returns a family with no member, which is good for [Family.Secrets] alone.
func (c *Connection) NewFamily() (*Family, error) {
	// The user did not ask for the deprecated kinds among these, and needs no warning about them.
	config := rest.CopyConfig(c.config)
	config.WarningHandler = rest.NoWarnings{}
	content, err := dynamic.NewForConfig(config)
	heads, headsErr := metadata.NewForConfig(config)
	if err := errors.Join(err, headsErr); err != nil {
		return nil, err
	}
	return &Family{
		connection: c, content: content, heads: heads, secrets: map[string]*secretReader{}, members: map[types.UID]bool{}, down: map[*stream]bool{},
	}, nil
}

// WatchFamily follows an object's name, and its children of some kinds, until
// ctx ends. When it returns, [Family.Take] has what exists already.
func (c *Connection) WatchFamily(ctx context.Context, root Object, childKinds []format.Kind) (*Family, error) {
	f, err := c.NewFamily()
	if err != nil {
		return nil, err
	}
	first := f.whole(Scope{Kind: root.Kind, Namespace: root.Namespace, Name: root.Name}, func(v Version) {
		f.pending = append(f.pending, v)
		f.admit(ctx, v.UID)
	})
	if err := first.sync(ctx, ""); err != nil {
		return nil, Failure("list "+Resource(root.Kind).String(), err)
	}

	others := []*stream{f.whole(Scope{Kind: EventKind(), Namespace: root.Namespace}, f.sawEvent)}
	for _, kind := range childKinds {
		others = append(others, f.metadataOnly(Scope{Kind: kind, Namespace: root.Namespace}, func(v Version) { f.sawHead(ctx, v) }))
	}
	failures := make([]error, len(others))
	for i, s := range others {
		f.listing.Go(func() { failures[i] = s.sync(ctx, "") })
	}
	f.listing.Wait()

	go f.follow(ctx, first)
	var forbidden []string
	for i, s := range others {
		if apierrors.IsForbidden(failures[i]) {
			forbidden = append(forbidden, Resource(s.scope.Kind).String())
		} else {
			go f.follow(ctx, s)
		}
	}
	if len(forbidden) > 0 {
		c.term.Warnf("you may not list these, so none is shown: %s", terminal.List(forbidden, 6))
	}
	return f, nil
}

// Take returns the versions that have arrived since the last call. Those of one object are in order.
func (f *Family) Take() (versions []Version) {
	f.mu.Lock()
	defer f.mu.Unlock()
	versions, f.pending = f.pending, nil
	return versions
}

func (f *Family) locked(deliver func(Version)) func(Version) {
	return func(v Version) {
		f.mu.Lock()
		defer f.mu.Unlock()
		deliver(v)
	}
}

// whole returns a stream of objects with their content.
func (f *Family) whole(scope Scope, deliver func(Version)) *stream {
	from := f.content.Resource(Resource(scope.Kind).WithVersion(scope.Kind.Version)).Namespace(scope.Namespace)
	return newStream(f.connection, from, scope, f.locked(deliver))
}

// metadataOnly returns a stream of objects without their content.
func (f *Family) metadataOnly(scope Scope, deliver func(Version)) *stream {
	from := f.heads.Resource(Resource(scope.Kind).WithVersion(scope.Kind.Version)).Namespace(scope.Namespace)
	return newStream(f.connection, from, scope, f.locked(deliver))
}

// follow runs a stream, and tells of an outage once, however many streams it breaks.
func (f *Family) follow(ctx context.Context, s *stream) {
	term, action := f.connection.term, "watch "+Resource(s.scope.Kind).String()
	s.follow(ctx, func(err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		switch {
		case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
			term.Warnf("cannot %s, so their changes are not shown: %v", action, err)
			delete(f.down, s)
		case err != nil:
			if len(f.down) == 0 {
				term.Warnf("%v. Trying again.", Failure(action, err))
			}
			f.down[s] = true
		case f.down[s]:
			if delete(f.down, s); len(f.down) == 0 {
				term.Notef("Watching again.")
			}
		}
	})
}

func (f *Family) sawEvent(event Version) {
	f.eventsOfStrangers.remove(event.UID)
	switch {
	case event.Type == watch.Deleted:
	case f.members[subjectOf(event)]:
		f.pending = append(f.pending, event)
	default:
		f.eventsOfStrangers.add(event, subjectOf(event))
	}
}

func subjectOf(event Version) types.UID {
	uid, _, _ := unstructured.NestedString(event.Content, "involvedObject", "uid")
	return types.UID(uid)
}

// sawHead looks at the metadata of an object that may be a child.
func (f *Family) sawHead(ctx context.Context, head Version) {
	f.strangers.remove(head.UID)
	switch {
	case head.Type == watch.Deleted, f.members[head.UID], len(head.OwnerReferences) == 0:
	case slices.ContainsFunc(head.OwnerReferences, func(owner metav1.OwnerReference) bool { return f.members[owner.UID] }):
		f.listing.Add(1)
		go f.followChild(ctx, head)
		f.admit(ctx, head.UID)
	default:
		for _, owner := range head.OwnerReferences {
			f.strangers.add(head, owner.UID)
		}
	}
}

// admit makes an object a member, with the children and Events that arrived before it did.
func (f *Family) admit(ctx context.Context, uid types.UID) {
	if f.members[uid] {
		return
	}
	f.members[uid] = true
	for _, head := range f.strangers.byAwaited[uid] {
		f.sawHead(ctx, head)
	}
	for _, event := range f.eventsOfStrangers.byAwaited[uid] {
		f.sawEvent(event)
	}
}

// followChild delivers a child's versions until it is deleted.
func (f *Family) followChild(ctx context.Context, head Version) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s := f.whole(Scope{Kind: head.Kind, Namespace: head.Namespace, Name: head.Name}, func(v Version) {
		if v.UID == head.UID {
			if f.pending = append(f.pending, v); v.Type == watch.Deleted {
				stop()
			}
		}
	})
	// A child that was just created is read as it was then, so that its next writes are not missed.
	var at string
	if head.Type == watch.Added && !head.Listed {
		at = head.ResourceVersion
	}
	err := s.sync(ctx, at)
	f.listing.Done()
	// After an error the stream lists again, and reports it if it lasts.
	if _, exists := s.known[head.UID]; exists || err != nil {
		f.follow(ctx, s)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.down, s)
	if f.deleted = append(f.deleted, head.UID); len(f.deleted) > maxDeleted {
		delete(f.members, f.deleted[0])
		f.deleted = f.deleted[1:]
	}
}

// A waitingRoom has versions that wait for some other object to become a member. Its zero value is empty.
type waitingRoom struct {
	// byAwaited has them by that object's uid, and then by their own.
	byAwaited map[types.UID]map[types.UID]Version
	// awaited is the same relation the other way round.
	awaited map[types.UID][]types.UID
}

func (w *waitingRoom) add(v Version, awaited types.UID) {
	if w.awaited == nil {
		w.byAwaited, w.awaited = map[types.UID]map[types.UID]Version{}, map[types.UID][]types.UID{}
	}
	if w.byAwaited[awaited] == nil {
		w.byAwaited[awaited] = map[types.UID]Version{}
	}
	w.byAwaited[awaited][v.UID], w.awaited[v.UID] = v, append(w.awaited[v.UID], awaited)
}

func (w *waitingRoom) remove(uid types.UID) {
	for _, awaited := range w.awaited[uid] {
		if delete(w.byAwaited[awaited], uid); len(w.byAwaited[awaited]) == 0 {
			delete(w.byAwaited, awaited)
		}
	}
	delete(w.awaited, uid)
}
