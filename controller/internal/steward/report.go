package steward

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/sharding"
)

// The reasons of Events, besides the values of [sharding.Problem].
const (
	reasonLabelRestored = "LabelRestored"
	reasonLeftFilter    = "LeftFilter"
	reasonGaveUp        = "CleanupAbandoned"
	reasonWriteRefused  = "WriteRefused"
	reasonWriteWar      = "WriteWar"
	reasonWriteWarEnded = "WriteWarEnded"
)

func (s *Steward) logFor(key types.NamespacedName) logr.Logger {
	return s.log.WithValues("namespace", key.Namespace, "name", key.Name)
}

func (in *Instance) warn(object observability.Object, reason, message string) {
	in.raise(object, corev1.EventTypeWarning, reason, message)
}

func (in *Instance) raise(object observability.Object, eventType, reason, message string) {
	if in.Events == nil {
		return // The manager's client can write, and so meet a war, before the manager starts.
	}
	in.Events.Event(&corev1.ObjectReference{
		APIVersion: object.APIVersion, Kind: object.Kind, Namespace: object.Namespace, Name: object.Name, UID: object.UID,
	}, eventType, reason, message)
}

// speaksFor reports whether it falls to this environment to report a problem.
// Every environment sees it, and one voice is enough.
func (in *Instance) speaksFor(route sharding.Route) bool {
	return in.Config.IsDefault() || in.Config.Environment == route.Environment
}

// A complaint is a problem, and the route that has it.
type complaint struct {
	problem sharding.Problem
	route   string
	// wanted is the environment whose absence is the problem, if that is it.
	wanted string
}

// tell reports a verdict's problem, once for as long as it lasts.
func (v visit) tell(object client.Object, o sharding.Object, verdict sharding.Verdict, view *sharding.View) {
	var news complaint
	if verdict.Problem != "" && v.speaksFor(verdict.Route) {
		news = complaint{problem: verdict.Problem, route: verdict.Route.Text}
		if news.problem == sharding.UnknownEnvironment || news.problem == sharding.AbsentEnvironment {
			news.wanted = verdict.Route.Environment
		}
	}
	v.entry.mu.Lock()
	v.timeHandover(verdict)
	told := v.entry.told
	v.entry.told = news
	v.entry.mu.Unlock()
	if news.problem == "" || news == told {
		return
	}
	message := view.Explain(o, verdict)
	v.logFor(v.entry.key).Info("An object needs attention", "reason", verdict.Problem, "message", message)
	v.warn(v.identify(object), string(verdict.Problem), message)
	if verdict.Problem == sharding.MalformedClaim || verdict.Problem == sharding.ForeignClaim {
		v.Recorder.Problem(string(verdict.Problem))
	}
}

// failed reports an error of the steward's own. Losing a race is none.
func (s *Steward) failed(key types.NamespacedName, err error) {
	if outrun(err) || errors.Is(err, errNoProgress) || errors.Is(err, observability.ErrFenced) {
		s.logFor(key).V(1).Info("Trying again", "reason", err.Error())
		return
	}
	s.logFor(key).Error(err, "Cannot settle who owns an object")
	if e := s.lookup(key); e != nil && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.cached != nil {
			s.warn(s.identify(e.cached), reasonWriteRefused, fmt.Sprintf(
				`The API server refuses the patch of its claim, with status %s. See the operator's log, check admission webhooks, and run "envshard rbac".`,
				apierrors.ReasonForError(err)))
		}
	}
}

func (in *Instance) tellLabelConflict(ctx context.Context, kind Kind, object client.Object, set map[string]string, remove []string) {
	keys := strings.Join(append(slices.Sorted(maps.Keys(set)), remove...), ", ")
	in.Recorder.Conflict(ctx, kind.identify(object), "label changed")
	in.warn(kind.identify(object), reasonLabelRestored,
		fmt.Sprintf("Something changed the label %s, by which %s finds this object. It is being restored.", keys, in.Config.Operator))
}

func (s *Steward) tellDisowned(object client.Object) {
	s.warn(s.identify(object), reasonLeftFilter,
		fmt.Sprintf("It no longer matches the filter of %s, which has taken its claim and finalizer off. No cleanup was run.", s.Config.Operator))
}

// tellGaveUp also reports beside the Leases, since the object's namespace may
// be terminating and then takes no Event.
func (s *Steward) tellGaveUp(object client.Object, cause error) {
	if cause == nil {
		cause = errors.New("it kept asking for more time")
	}
	key := client.ObjectKeyFromObject(object)
	s.logFor(key).Error(cause, "Gave up on a cleanup")
	message := fmt.Sprintf("Gave up on the cleanup of %s %s. What it would have removed is left behind: %.500s", s.GVK.Kind, key, cause.Error())
	s.warn(s.identify(object), reasonGaveUp, message)
	if key.Namespace != s.Config.LeaseNamespace {
		s.warn(observability.Object{
			APIVersion: "coordination.k8s.io/v1", Kind: "Lease",
			Namespace: s.Config.LeaseNamespace, Name: s.Config.Operator + "." + s.Config.Environment,
		}, reasonGaveUp, message)
	}
}

// TellWar raises the Event for a write war.
func (in *Instance) TellWar(war observability.War) {
	rival := "The API server has no record of who does it: its audit log will say."
	if war.Rival != "" {
		rival = fmt.Sprintf("The rival is the field manager %q.", war.Rival)
	}
	in.warn(war.Object, reasonWriteWar, fmt.Sprintf("The writes of %s to %s keep being undone. %s", in.Config.Operator, war.Field, rival))
}

// TellWarEnd raises the Event for the end of a write war.
func (in *Instance) TellWarEnd(war observability.War) {
	in.raise(war.Object, corev1.EventTypeNormal, reasonWriteWarEnded, fmt.Sprintf("The writes of %s to %s are no longer being undone.", in.Config.Operator, war.Field))
}
