package cli

import (
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

// A container is a replica that keeps a crash note.
type container struct {
	*harness.Process
	log harness.TerminationLog
}

func (s *site) startContainer(flags ...string) container {
	log := harness.NewTerminationLog(s.t, &cluster, s.leaseNamespace)
	return container{s.start("prod", append(flags, "--crash-note", log.Path)...), log}
}

func (c container) reportEnd() {
	c.ExitCode()
	c.log.Report()
}

// The Lease lasts longer than the test waits, so only the proof can move the objects.
func TestAPodsStatusMovesADeadReplicasObjects(t *testing.T) {
	s := newSite(t)
	names := numbered(10)
	s.create(names...)
	leader := s.startContainer("--lease-duration", "10m")
	s.await("prod", names...)
	peer := s.startContainer()
	leader.Kill()
	s.unsign(names...)
	leader.reportEnd()
	// The leader may have died in one reconcile, of what the peer's arrival did not move.
	harness.Eventually(t, "the peer to reconcile the objects", func() error {
		waiting := map[string]bool{}
		for _, name := range names {
			if signedBy(s.get(name)) != "prod" {
				waiting[s.partition(name).String()] = true
			}
		}
		return harness.Expect(len(waiting) <= 1, "the partitions %v wait", waiting)
	})

	peer.Terminate()
	expectEqual(t, "the termination log after an orderly stop", peer.log.Text(), "")
}

func TestAnObjectThatCrashesItsOwnersIsQuarantined(t *testing.T) {
	for _, how := range []string{"kill", "panic"} {
		t.Run(how, func(t *testing.T) {
			s := newSite(t)
			s.create("healthy", "bad")
			owner := s.startContainer()
			s.await("prod", "healthy", "bad")
			s.annotate("bad", crash, how)
			metrics := harness.FreeAddress(t)
			for _, address := range []string{"0", metrics} {
				owner.reportEnd()
				owner = s.startContainer("--metrics-bind-address", address)
			}
			awaitSeries(t, metrics, "envshard_objects_paused", `reason="Quarantined"`, "} 1")
			s.expectUnreconciled("bad", "healthy")
			expectEqual(t, "problems", reasons(s.status().Problems), "Quarantined bad")
			expectText(t, s.run("explain token/bad").Stdout, "Paused: by prod/", "envshard resume")
			harness.Eventually(t, "an Event", func() error {
				events := s.kubectl("", "get", "events", "-n", s.name, "--field-selector", "reason=Quarantined,involvedObject.name=bad", "-o", "name")
				return harness.Expect(events != "", "there is none")
			})

			if how == "kill" {
				s.annotate("bad", crash, "")
				s.await("prod", "bad")
			} else {
				// A new version gets its try, and is no better here.
				owner.Terminate()
				s.startContainer("--version", "v2").AwaitLog("panic: it has the annotation")
			}
			s.expectAnnotation("bad", "paused", "")
		})
	}
}

func TestWithoutPermissionToWatchPodsAnInstanceWorksAsEver(t *testing.T) {
	s := newSite(t)
	s.create("a")
	s.account = cluster.As(t, s.name+"-operator")
	roles := s.run("rbac production --kind tokens.courier.envshard.dev -o json" + s.named()).Stdout
	expectText(t, roles, `"pods"`)
	s.kubectl(strings.Replace(roles, `"pods"`, `"podtemplates"`, 1), "create", "--validate=false", "-f", "-")
	role, user := "envshard-"+s.name+"-production", "--user="+s.name+"-operator"
	s.kubectl("", "create", "clusterrolebinding", role, "--clusterrole", role, user)
	s.kubectl("", "create", "rolebinding", role, "--role", role+"-leases", "-n", s.leaseNamespace, user)
	s.kubectl("", "create", "role", "sign", "--verb=patch", "--resource=tokens/status", "-n", s.name)
	s.kubectl("", "create", "rolebinding", "sign", "--role=sign", "-n", s.name, user)
	s.startContainer().AwaitLog("may not watch Pods")
	s.await("prod", "a")
}
