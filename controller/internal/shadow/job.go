package shadow

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/internal/shadowapi"
)

// staleRetry is the time that the cache gets to show a write of production's, after a conflict with it.
const staleRetry = 100 * time.Millisecond

// A job is all the reconciles of one chosen object in one controller.
type job struct {
	picker *Picker
	key    client.ObjectKey
	// ctx has the values of the controller's first request, and lasts as long as the controller.
	ctx    context.Context
	result shadowapi.Reconciled

	reconciles int
	// known is the number of changes that there were when its last reconcile began.
	known int
	// changed says that its last reconcile changed something, and stale that this worked on an old copy.
	changed, stale bool
	succeeded      bool
	// gone says that the object would be deleted or finalized by now.
	gone bool
	// last is the object as its last reconcile got it.
	last client.Object
}

type jobKey struct{}

// jobFrom returns nil outside a reconcile.
func jobFrom(ctx context.Context) *job {
	j, _ := ctx.Value(jobKey{}).(*job)
	return j
}

// startJob gives an object its first reconcile, unless it has had one.
func (p *Picker) startJob(ctx context.Context, key client.ObjectKey) {
	object, err := p.cached(ctx, key)
	if err != nil {
		if !apierrors.IsNotFound(err) {
			log.FromContext(ctx).Error(err, "Cannot read a chosen object")
		}
		return
	}
	j := &job{picker: p, key: client.ObjectKeyFromObject(object)}
	j.result = shadowapi.Reconciled{ID: strconv.FormatInt(p.shadow.lastID.Add(1), 10), Controller: p.name, Object: identify(p.kind, j.key)}
	if _, again := p.seen.LoadOrStore(j.result.Object, true); again {
		return
	}
	s := &scope.Scope{UID: object.GetUID(), Enqueue: func() {}}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(p.life, func() {
		cancel()
		s.End()
	})
	j.ctx = context.WithValue(context.WithValue(ctx, scope.Key{}, s), jobKey{}, j)
	j.reconcile()
	p.shadow.update(func() { p.shadow.jobs = append(p.shadow.jobs, j) })
}

// reconcile runs the author's code once, and tells the command how that went.
func (j *job) reconcile() {
	p, s := j.picker, j.picker.shadow
	p.slots <- struct{}{}
	defer func() { <-p.slots }()

	j.reconciles++
	j.known = s.dryRuns.known()
	object, err := p.cached(j.ctx, j.key)
	if j.gone = apierrors.IsNotFound(err); j.gone {
		err = j.finalizeDeleted()
	} else if err == nil {
		j.last, _ = object.DeepCopyObject().(client.Object)
		err = j.invoke(object)
	}
	// Production goes on writing, and an informer of the author's own shows no dry run.
	// So a conflict says nothing about a build that has got through once.
	j.stale, j.succeeded = apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err), j.succeeded || err == nil
	if j.result.Error = ""; err != nil && (!j.stale || !j.succeeded) {
		j.result.Error = err.Error()
	}
	if err := s.report(j.ctx, shadowapi.Report{Reconciled: &j.result}); err != nil {
		s.update(func() { s.unreported = err })
	}
	j.changed = s.dryRuns.lastBy(j.result.ID) > j.known
}

// finalizeDeleted is for an object that a dry run has deleted. A real run would find it held by its finalizer.
func (j *job) finalizeDeleted() error {
	if j.picker.hooks.Finalize == nil || j.last == nil {
		return nil
	}
	j.last.SetDeletionTimestamp(new(metav1.Now()))
	err := j.invoke(j.last)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the rest of its Finalize cannot be shown, since an object that a dry run deletes is gone at once: %w", err)
	}
	return err
}

func (j *job) invoke(object client.Object) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			log.FromContext(j.ctx).Error(err, "A reconcile panicked", "stack", string(debug.Stack()))
		}
	}()
	switch hooks := j.picker.hooks; {
	case hooks.Ordinary != nil:
		_, err = hooks.Ordinary.Reconcile(j.ctx, reconcile.Request{NamespacedName: j.key})
	case hooks.Finalize != nil && object.GetDeletionTimestamp() != nil:
		var result reconcile.Result
		result, err = hooks.Finalize(j.ctx, object)
		j.gone = err == nil && result.IsZero()
	default:
		_, err = hooks.Reconcile(j.ctx, object)
	}
	return err
}

// settled reports whether the job's last reconcile saw every change that there is, and made none.
func (j *job) settled() bool {
	return j.gone || (!j.stale && j.known == j.picker.shadow.dryRuns.known())
}

func (s *Shadow) allJobs() []*job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.jobs)
}

// reconcileAgain runs one more round of reconciles, and reports whether any was due.
//
// The jobs that are taking steps go on first. Once none is, the others get to see what
// has changed since their last reconcile. That may be another job's doing, or their own
// through a client that does not say which reconcile it works for.
func (s *Shadow) reconcileAgain() bool {
	due := slices.DeleteFunc(s.allJobs(), func(j *job) bool { return j.settled() || j.reconciles >= s.maxReconciles })
	if stepping := slices.DeleteFunc(slices.Clone(due), func(j *job) bool { return !j.changed && !j.stale }); len(stepping) > 0 {
		due = stepping
	}
	if slices.ContainsFunc(due, func(j *job) bool { return j.stale }) {
		time.Sleep(staleRetry)
	}
	var round sync.WaitGroup
	for _, j := range due {
		round.Go(j.reconcile)
	}
	round.Wait()
	return len(due) > 0
}

func (s *Shadow) finish(ctx context.Context, notRun []string) error {
	finished := &shadowapi.Finished{NotRun: notRun}
	for _, j := range s.allJobs() {
		if finished.Rounds = max(finished.Rounds, j.reconciles); !j.settled() {
			finished.Unsettled = append(finished.Unsettled, j.result.ID)
		}
	}
	// It asks for no news, since the command may hang up at once.
	reply, err := post(ctx, s, shadowapi.ReportPath, shadowapi.Report{Finished: finished})
	if err != nil {
		return err
	}
	return reply.Close()
}
