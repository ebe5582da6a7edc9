package shardmanager

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
)

func TestAFrequentWarningDrownsOnlyItself(t *testing.T) {
	correlator := record.NewEventCorrelatorWithOptions(record.CorrelatorOptions{SpamKeyFunc: spamKey})
	dropped := func(reason string) bool {
		result, err := correlator.EventCorrelate(&corev1.Event{
			InvolvedObject: corev1.ObjectReference{Kind: "Token", Name: "ci"}, Type: corev1.EventTypeWarning, Reason: reason,
		})
		if err != nil {
			t.Fatal(err)
		}
		return result.Skip
	}
	for range 100 {
		dropped("LabelRestored")
	}
	if frequent, rare := dropped("LabelRestored"), dropped("WriteWar"); !frequent || rare {
		t.Errorf("the frequent one is dropped: %t; the rare one: %t", frequent, rare)
	}
}
