package parity

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// stubbornly repeats a step four times a second, whatever the context says, until the test lets it end.
func (o *operator) stubbornly(key string, step func()) {
	for len(o.read("proceed")) == 0 {
		o.note(alive, key, "")
		step()
		time.Sleep(250 * time.Millisecond)
	}
}

func stubbornHabit(name string, write func(o *operator, object *corev1.ConfigMap, patch []byte)) string {
	return habit(name, func(o *operator) error {
		return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(_ context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
			o.stubbornly(object.Name, func() {
				write(o, object, []byte(`{"data":{"at":"`+strconv.FormatInt(time.Now().UnixNano(), 10)+`"}}`))
			})
			return ctrl.Result{}, nil
		}))
	})
}

var (
	writesWithTODO = stubbornHabit("todo", func(o *operator, object *corev1.ConfigMap, patch []byte) {
		_ = o.GetClient().Patch(context.TODO(), object, client.RawPatch(types.MergePatchType, patch))
	})
	writesWithClientset = stubbornHabit("clientset", func(o *operator, object *corev1.ConfigMap, patch []byte) {
		_ = o.clientset.CoreV1().RESTClient().Patch(types.MergePatchType).Namespace(o.namespace).Resource("configmaps").Name(object.Name).Body(patch).Do(context.TODO())
	})
	// installs calls a library that takes no context, as a Helm install does.
	installs = stubbornHabit("installs", func(*operator, *corev1.ConfigMap, []byte) {})
)

var cutLeases = proxy.Fault{Traffic: proxy.Leases, Cut: true}

func TestAnInstanceThatLosesItsLeaseWritesNoMore(t *testing.T) {
	for _, habit := range []string{writesWithTODO, writesWithClientset} {
		t.Run(habit, func(t *testing.T) {
			quick(t, habit, func(f *fleet) {
				name := f.create(1, nil)[0]
				old := f.join()
				f.await(alive, old.name, name)
				old.Inject(cutLeases)
				began := f.await(begin, f.start().name, name)
				f.awaitSigns(alive, began.At)
				if writes := f.cluster.Writes(f, sandbox.Filter{Namespace: f.namespace, Resource: "configmaps", UserAgent: old.name, Since: began.At}); len(writes) > 0 {
					f.Fatalf("it made %d writes after its peer began", len(writes))
				}
				f.expectOneOwner()
				old.expectFailure()
			})
		})
	}
}

// awaitSigns lets time pass, by waiting for eight more entries of an event. It returns who made them.
func (f *fleet) awaitSigns(event string, since time.Time) (processes []string) {
	f.Helper()
	harness.Eventually(f, "work to go on", func() error {
		processes = nil
		for _, e := range f.read(event) {
			if e.At.After(since) {
				processes = append(processes, e.Process)
			}
		}
		return harness.Expect(len(processes) >= 8, "there are %d signs", len(processes))
	})
	slices.Sort(processes)
	return slices.Compact(processes)
}

func (p *process) expectFailure() {
	p.fleet.Helper()
	if code := p.ExitCode(); code != 1 {
		p.fleet.Errorf("%s exited with %d", p.name, code)
	}
}

// leaks leaves a goroutine behind that writes for ever. No reconcile runs, so nothing forces an exit.
var leaks = habit("leaks", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(context.Context, *corev1.ConfigMap) (ctrl.Result, error) {
		go o.stubbornly("goroutine of "+o.process, func() {
			secret := &corev1.Secret{}
			secret.Namespace, secret.GenerateName = o.namespace, "leak-"
			_ = o.GetClient().Create(context.TODO(), secret)
		})
		return ctrl.Result{}, nil
	}))
})

func TestAGoroutineThatOutlivesItsReconcileIsFencedToo(t *testing.T) {
	quick(t, leaks, func(f *fleet) {
		name := f.create(1, nil)[0]
		old := f.join()
		f.await(alive, old.name, "")
		old.Inject(cutLeases)
		began := f.await(begin, f.start().name, name)
		f.awaitSigns(alive, began.At)
		if writes := f.cluster.Writes(f, sandbox.Filter{Namespace: f.namespace, Resource: "secrets", UserAgent: old.name, Since: began.At}); len(writes) > 0 {
			f.Errorf("it made %d writes after its peer began", len(writes))
		}
	})
}

func TestAPeerWaitsForACallThatTakesNoContext(t *testing.T) {
	// Each case is given the process that is in the call, and ends it.
	for name, disturb := range map[string]func(f *fleet, old *process, key string){
		"SIGTERM": func(f *fleet, old *process, _ string) {
			old.Send(syscall.SIGTERM)
			time.Sleep(f.lease) // The call outlasts the drain timeout.
			f.note("proceed", "", "")
		},
		"shutdown timeout": func(_ *fleet, old *process, _ string) {
			old.Send(syscall.SIGTERM)
			old.expectFailure()
		},
		"kill": func(_ *fleet, old *process, _ string) { old.Kill() },
		"freeze": func(f *fleet, old *process, key string) {
			thaw := old.freeze()
			f.await(begin, "p2", key)
			thaw()
			old.expectFailure()
		},
	} {
		for _, placement := range []string{"claimed", "unclaimed", "leader"} {
			run := slow
			if name == "SIGTERM" && placement != "unclaimed" {
				run = quick
			}
			t.Run(name+" "+placement, func(t *testing.T) {
				run(t, installs, func(f *fleet) {
					key := f.create(1, nil)[0]
					old := f.join("--placement", placement, "--shutdown-timeout", "15s")
					f.await(alive, old.name, key)
					peer := f.join("--placement", placement)
					disturb(f, old, key)
					f.await(begin, peer.name, key)
					f.note("proceed", "", "")
					f.await(end, peer.name, key)
					f.expectOneOwner()
				})
			})
		}
	}
}

func TestARouteWaitsForACallThatTakesNoContext(t *testing.T) {
	slow(t, installs, func(f *fleet) {
		if f.mode != envshard {
			f.Skip("leader election has no routes")
		}
		key := f.create(1, nil)[0]
		f.await(alive, f.join().name, key)
		next := f.join("--environment", "next")
		f.patch(f.get(key), `{"metadata":{"annotations":{%q:"next"}}}`, route)
		time.Sleep(f.lease) // The call outlasts the drain timeout.
		f.note("proceed", "", "")
		f.await(served, next.name, key)
		f.expectOneOwner()
	})
}

// isBusy always has a reconcile in a write, and honours its context.
var isBusy = habit("busy", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(ctx context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
		return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, o.GetClient().Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte("{}")))
	}))
})

func TestAnInstanceWhoseReconcilesEndRidesOutAnOutage(t *testing.T) {
	for _, placement := range []string{"claimed", "leader"} {
		t.Run(placement, func(t *testing.T) {
			slow(t, isBusy, func(f *fleet) {
				names := f.create(4, nil)
				p := f.join("--placement", placement)
				f.awaitServed(names...)
				heal := p.Inject(proxy.Fault{Traffic: proxy.Everything, Cut: true})
				time.Sleep(2 * f.lease)
				heal()
				if f.mode == leaderElection {
					p.expectFailure()
					f.start() // As the kubelet would.
				}
				f.change(names...)
				f.awaitServed(names...)
			})
		})
	}
}

func (o *operator) tick() {
	for range time.Tick(100 * time.Millisecond) {
		o.note("tick", "", "")
	}
}

// These start work of a leader that nothing can stop.
var (
	awaitsElected = habit("elected", func(o *operator) error {
		go func() {
			<-o.Elected()
			o.tick()
		}()
		return habits[plain](o)
	})
	detaches = habit("detaches", func(o *operator) error {
		return errors.Join(habits[plain](o), o.Add(manager.RunnableFunc(func(context.Context) error {
			go o.tick()
			return nil
		})))
	})
)

func TestADeposedLeaderEnds(t *testing.T) {
	for _, habit := range []string{awaitsElected, detaches} {
		for _, fault := range []string{"freeze", "cut"} {
			run := slow
			if (habit == awaitsElected) == (fault == "freeze") {
				run = quick
			}
			t.Run(habit+" "+fault, func(t *testing.T) {
				run(t, habit, func(f *fleet) {
					old := f.join()
					f.await("tick", old.name, "")
					peer, thaw := f.join(), func() {}
					if fault == "freeze" {
						thaw = old.freeze()
					} else {
						old.Inject(cutLeases)
					}
					led := f.await("tick", peer.name, "")
					thaw()
					old.expectFailure()
					if leaders := f.awaitSigns("tick", led.At); fault == "cut" && len(leaders) > 1 {
						f.Errorf("%s did a leader's work at once", strings.Join(leaders, " and "))
					}
				})
			})
		}
	}
}

// lingers takes a while over each object, again and again.
var lingers = habit("lingers", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(context.Context, *corev1.ConfigMap) (ctrl.Result, error) {
		time.Sleep(150 * time.Millisecond)
		return ctrl.Result{RequeueAfter: 50 * time.Millisecond}, nil
	}))
})

func TestARollingUpdateMayChangeAPlacement(t *testing.T) {
	for _, from := range []string{"leader", "claimed", "unclaimed"} {
		for _, to := range []string{"leader", "claimed", "unclaimed"} {
			if from == to {
				continue
			}
			run := slow
			if from == "leader" && to == "claimed" {
				run = quick
			}
			t.Run(from+" to "+to, func(t *testing.T) {
				run(t, lingers, func(f *fleet) {
					names := f.create(8, nil)
					olds := []*process{f.join("--placement", from), f.join("--placement", from)}
					f.awaitServed(names...)
					for _, old := range olds {
						address := harness.FreeAddress(f)
						f.start("--placement", to, "--health-probe-bind-address", address)
						f.awaitReady(address)
						f.awaitSigns(end, time.Now().Add(time.Second))
						old.Terminate()
						f.change(names...)
						f.awaitServed(names...)
					}
					f.expectOneOwner()
				})
			})
		}
	}
}
