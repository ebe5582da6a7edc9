package parity

import (
	"os"
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// joinInPod starts a process that keeps a crash note.
func (f *fleet) joinInPod() (*process, harness.TerminationLog) {
	f.Helper()
	log := harness.NewTerminationLog(f, f.cluster, f.namespace)
	return f.join("--crash-note", log.Path), log
}

func TestSomebodyLeadsAfterAFalseReportOfTheLeadersDeath(t *testing.T) {
	for name, hears := range map[string]bool{"it hears the report": true, "it does not": false} {
		t.Run(name, func(t *testing.T) {
			// A leader that has no work of a leader does not end when it is deposed.
			slow(t, plain, func(f *fleet) {
				objects := f.create(20, nil)
				leader, log := f.joinInPod()
				f.awaitServed(objects...)
				peer, _ := f.joinInPod()
				f.expectService(objects)
				if !hears {
					leader.Inject(proxy.Fault{Traffic: proxy.Resource("pods"), FreezeWatches: true})
				}
				log.Report()
				if f.mode == envshard {
					peer.AwaitLog(`"leader":true`)
				}
				f.expectService(objects)
			})
		})
	}
}

func TestAPeerGoesOnWithTheWorkOfALeaderThatCrashedIdle(t *testing.T) {
	quick(t, detaches, func(f *fleet) {
		if f.mode == envshard {
			f.lease = 10 * time.Minute // Only the note can end the lead in time.
		}
		leader, log := f.joinInPod()
		f.await("tick", leader.name, "")
		peer, _ := f.joinInPod()
		f.expectService(f.create(20, nil))
		leader.Kill()
		log.Report()
		f.await("tick", peer.name, "")
	})
}

func TestACrashNoteCountsAfterTheRuntimesOwnMessage(t *testing.T) {
	quick(t, writes, func(f *fleet) {
		if f.mode == envshard {
			f.lease = 10 * time.Minute // Only the note can free its objects in time.
		}
		objects := f.create(20, nil)
		f.joinInPod()
		crashing, log := f.joinInPod()
		f.expectService(objects)
		harness.Eventually(f, "the reconciles to end", func() error {
			before := len(f.read(""))
			time.Sleep(time.Second)
			return harness.Expect(len(f.read("")) == before, "they go on")
		})
		crashing.Kill()
		harness.Must(f, os.WriteFile(log.Path, []byte("failed to wait for the container's task: "+log.Text()), 0o600))
		log.Report()
		f.expectService(objects)
	})
}
