// This operator has a controller for each rule, and one of harmless look-alikes.
// A comment that begins with "want" names the findings on its line.
package main

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func main() {
	config := ctrl.GetConfigOrDie()
	early := kubernetes.NewForConfigOrDie(config) // want own-client clients
	mgr, _ := ctrl.NewManager(config, ctrl.Options{})
	late := kubernetes.NewForConfigOrDie(config)                    // want own-client mendable mended
	again, _ := client.New(ctrl.GetConfigOrDie(), client.Options{}) // want own-client mendable mended
	fenced := kubernetes.NewForConfigOrDie(rest.CopyConfig(mgr.GetConfig()))
	_, _ = kubernetes.NewForConfigOrDie(config).CoreV1().Pods("").Watch(context.Background(), listAll)

	names, prices, zones := map[string]bool{}, &table{}, &zoneList{}
	on := func() *ctrl.Builder { return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}) }
	_ = on().Named("state").Complete(&state{allocator: &counter{}, names: names, seen: &sync.Map{}, attempt: countedAttempt()})
	_ = on().Named("reader").Complete(&reader{known: names, prices: prices})
	_ = on().Named("serial").Complete(&serial{Client: mgr.GetClient()})
	_ = on().Named("gauges").Complete(gauges{own: prometheus.NewGaugeVec(prometheus.GaugeOpts{}, nil)})
	_ = on().Named("goroutines").Complete(&goroutines{})
	_ = on().Named("clients").Complete(&clients{early: early.CoreV1()})
	_ = on().Named("contexts").Complete(&contexts{Client: mgr.GetClient()})
	_ = on().Named("mendable").Complete(&mendable{late: late, again: again})
	_ = on().Named("harmless").Complete(&harmless{Client: mgr.GetClient(), fenced: fenced, zones: zones})
	_ = on().Named("accepted").Complete(&accepted{})

	calls := 0
	_ = on().Named("closure").Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		calls++ // want shared-state closure
		return ctrl.Result{}, nil
	}))
	_ = on().Named("typed").Complete(reconcile.AsReconciler(mgr.GetClient(), &typed{}))
	_ = on().Named("wrapped").Complete(wrapper{reconcile.AsReconciler(mgr.GetClient(), &wrapped{})})
	_ = on().Named("delegate").Complete(delegate{})
	_ = ctrl.NewControllerManagedBy(mgr).For(&corev1.Node{}).Named("everywhere").
		WithOptions(controller.Options{NeedLeaderElection: new(false)}).Complete(zones)

	_ = mgr.Add(manager.RunnableFunc(func(context.Context) error {
		prices.rows = []int{1}
		return nil
	}))
	go func() {
		<-mgr.Elected()
		leadingSince = 1
	}()
	_ = mgr.Start(context.Background())
}
