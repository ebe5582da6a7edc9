package shardmanager

import (
	"path"

	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// newEventBroadcaster sends Events from now on. The manager's client can meet a write
// war, which raises an Event, on any goroutine and before Start.
func newEventBroadcaster(core coreclient.EventsGetter) record.EventBroadcaster {
	events := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{SpamKeyFunc: spamKey}))
	events.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: core.Events("")})
	return events
}

// spamKey gives each reason a rate limit of its own. By default all the Warnings
// of an object share one, and a frequent Warning would crowd out a rare one.
func spamKey(event *corev1.Event) string {
	object := event.InvolvedObject
	return path.Join(object.Kind, object.Namespace, object.Name, string(object.UID), event.Reason)
}
