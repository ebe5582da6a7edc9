package sim

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/controller/internal/crashnote"
)

// A pod is where a process runs, if the world has pods.
type pod struct {
	// log is the termination log.
	log []byte
	// misreported says that the runtime has reported its container as ended while it ran.
	misreported bool
	// statusesUntil is when this process's watch of Pods has caught up.
	statusesUntil time.Duration
}

// WriteAt stores into the termination log.
func (p *process) WriteAt(data []byte, at int64) (int, error) {
	if p.dead {
		return 0, nil
	}
	if missing := int(at) + len(data) - len(p.pod.log); missing > 0 {
		p.pod.log = append(p.pod.log, make([]byte, missing)...)
	}
	return copy(p.pod.log[at:], data), nil
}

// kill ends a process, and has the kubelet report that.
func (p *process) kill() {
	p.logf("%s dies", p.name)
	p.dead, p.diedAt = true, p.now
	if p.diedWith = p.member.Fence().Margin(p.clock()); p.pod == nil {
		return
	}
	message, delay := string(p.pod.log), p.between(400*time.Millisecond, 1200*time.Millisecond)
	if p.busy && p.work == 0 {
		switch p.random.IntN(8) {
		case 0:
			message = message[:p.random.IntN(len(message))] // A pod with many containers gets less room.
		case 1:
			delay = p.between(0, 20*time.Second)
		case 2:
			delay = 0
		}
	}
	ended := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: message}}
	p.report(delay, &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: ended}}}})
}

// killedLately reports whether the process was killed, and its Lease would still be good.
func (p *process) killedLately() bool { return p.now < p.diedAt+p.diedWith }

// forceDelete removes the Pod of a process that goes on running, as on a lost node.
// Its last status has the worst text that it could: the live note.
func (p *process) forceDelete() {
	if p.pod != nil {
		p.report(0, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}}, Status: corev1.PodStatus{Message: string(p.pod.log)}})
	}
}

func (w *world) report(delay time.Duration, event *corev1.Pod) {
	w.faultsEnd = max(w.faultsEnd, w.now+delay)
	w.after(delay, func() {
		w.podEvents = append(w.podEvents, event)
		for _, p := range w.processes {
			p.hearPod(event)
		}
	})
}

// hearPod does what package crashnote's Watch does.
func (p *process) hearPod(event *corev1.Pod) {
	if p.pod == nil || p.dead {
		return
	}
	p.later(max(p.objectLink.silence(), p.pod.statusesUntil-p.now)+p.objectLink.latency(), func() {
		for _, message := range crashnote.Proofs(event) {
			p.member.ObserveCrash(message)
			p.step()
		}
	})
}

// poisoned kills the process if the reconcile's object is one that does that.
func (e *entry) poisoned(r *reconcile) {
	if l := r.copy.life; l.poisonous && !r.Deleted {
		e.later(e.between(0, 40*time.Millisecond), func() {
			l.deaths++
			e.kill()
			name := e.name + strconv.Itoa(l.deaths)
			e.after(2*time.Second, func() { e.start(name, e.environment, e.duration, false) })
		})
	}
}

// judgeQuarantine checks that an object is quarantined only for crashes that it was in.
func (w *world) judgeQuarantine(o *object) {
	crashes := 0
	for _, r := range o.life.running {
		if r.p.dead {
			crashes++
		}
	}
	if w.Counts.Quarantined++; crashes < 2 && !w.followed {
		w.violate("quarantine", "%s is quarantined after %d crashes", o.Name, crashes)
	}
}
