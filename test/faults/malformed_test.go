package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/test/internal/subject"
)

const recordKey = "envshard.dev/record"

func TestAnUnreadableEnvironmentLeaseIsReportedAndReplaced(t *testing.T) {
	optional(t)
	for name, record := range map[string]string{
		"not JSON":               `{"format":`,
		"newer format":           `{"format":99,"term":["from the future"]}`,
		"partition listed twice": `{"format":1,"table":{"sequence":1,"seats":[{"id":"a","partitions":"0-9"},{"id":"b","partitions":"9-255"}]}}`,
		"partition out of range": `{"format":1,"table":{"sequence":1,"seats":[{"id":"a","partitions":"0-999"}]}}`,
	} {
		t.Run(name, func(t *testing.T) {
			f := slow(t)
			defer f.judge()
			f.create(8, "", busy())
			leader, _ := f.join("prod"), f.join("prod")
			f.settle()
			f.annotate(f.leaseNamed("prod"), recordKey, record)
			leader.AwaitLog("cannot read Lease " + f.namespace + "/subject.prod:")
			f.settle()
		})
	}
}

func TestAnUnreadableInstanceLeaseIsReportedAndOutlived(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.populate("")
	leader, follower := f.join("prod"), f.join("prod")
	f.settle()
	for i, record := range []string{"", "[]", `{"format":99}`, `{"format":1,"role":"admiral"}`} {
		stranger := f.leaseNamed(fmt.Sprint("prod.stranger-", i))
		stranger.Labels = map[string]string{lease.GroupLabel: subject.Operator}
		stranger.Annotations = map[string]string{recordKey: record}
		stranger.Spec.HolderIdentity = new("stranger")
		f.cluster.Create(t, stranger)
		leader.AwaitLog("cannot read Lease " + f.namespace + "/" + stranger.Name)
	}
	spoilt := follower.lease()
	f.annotate(spoilt, recordKey, "\x1b[2J")
	leader.AwaitLog("cannot read Lease " + f.namespace + "/" + spoilt.Name)
	f.settle()
	f.await("the strangers to be swept away", func() error {
		if count := len(f.leases()); count != 3 {
			return fmt.Errorf("there are %d Leases", count)
		}
		return nil
	})
}

// An instance of a newer release that still renews may be at work under a table
// that nobody here can read.
func TestALiveEnvironmentOfANewerFormatIsLeftAlone(t *testing.T) {
	f := slow(t)
	defer f.judge()
	objects := f.create(3, "canary", idle())
	canary, prod := f.join("canary"), f.join("prod")
	f.settle()
	instance := canary.lease()
	canary.kill()
	f.annotate(f.leaseNamed("canary"), recordKey, `{"format":99}`)
	f.route("prod", objects...)
	f.silently(func() {
		for renewal := range 12 {
			f.annotate(instance, recordKey, fmt.Sprintf(`{"format":99,"renewal":%d}`, renewal))
			time.Sleep(f.lease / 4)
		}
	})
	prod.AwaitLog("newer release")
	f.settle() // It has stopped renewing.
}

func TestAMalformedClaimIsReportedAndReplaced(t *testing.T) {
	f := slow(t)
	defer f.judge()
	laptop, prod := f.join("laptop"), f.join("prod")
	claims := []string{"/", "prod", "prod/", "PROD/x", "prod/a/b", "v2:prod/term", "\x00\n", strings.Repeat("x", 100_000)}
	moving, staying := f.create(len(claims), "laptop", busy()), f.create(len(claims), "prod", busy())
	f.settle()
	// The laptop works on under claims that are no longer there.
	laptop.stopMidReconcile(moving[0])
	for i, name := range slices.Concat(moving, staying) {
		f.annotate(f.object(name), subject.Claim, claims[i%len(claims)])
		f.route("prod", name)
	}
	prod.AwaitLog("MalformedClaim")
	f.settle()
}
