// Package courier is an operator that keeps short-lived tokens fresh in Secrets
// (the kind Token) and copies fields of other objects into ConfigMaps (the kind
// Export). It uses nothing of envshard but its public API, and so doubles as a
// worked example.
package courier

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	crcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/controller/informerpool"
	"envshard.dev/envshard/controller/tokencache"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/observability"
)

// Options are courier's settings. Errors call them by the names of its flags.
type Options struct {
	// Manager is passed on to controller-runtime, with courier's own scheme and cache filters.
	Manager manager.Options
	// Envshard says which environment this process joins. Its GiveUpAfter also
	// limits how long a failing revocation is retried.
	Envshard controller.Options

	// Workers is the number of concurrent reconciles for each kind. The default is 1.
	Workers int
	// AllowedIssuers are the URLs under which OAuth2 endpoints may be called.
	AllowedIssuers []string
	// RevokeReplacedAfter is how long a replaced OAuth2 token stays valid, so that mounted
	// copies of its Secret can follow. Zero leaves it to expire, unless RevokeReplaced is set:
	// some issuers revoke a token's successor with it.
	RevokeReplacedAfter time.Duration
	// RevokeReplaced has a replaced token revoked also if RevokeReplacedAfter is zero.
	RevokeReplaced bool
	// ExportKinds are the kinds that an Export may read, as Kind or Kind.group.
	ExportKinds []string
}

// NewManager returns a manager that runs courier. It first checks that the
// cluster has the Lease namespace, and grants the permissions.
func NewManager(ctx context.Context, config *rest.Config, options Options) (manager.Manager, error) {
	options.Envshard.AllowShadow = true
	issuers, err := newIssuers(ctx, options.AllowedIssuers)
	if err != nil {
		return nil, err
	}
	kinds, err := parseKinds(options.ExportKinds)
	if err != nil {
		return nil, err
	}
	if options.Envshard.MeterProvider == nil {
		if options.Envshard.MeterProvider, err = observability.DefaultMeterProvider(); err != nil {
			return nil, err
		}
	}

	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	options.Manager.Scheme = scheme
	// The manager caches only what courier made. What it reads comes from the pool.
	made := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{managedByLabel: managedBy})}
	options.Manager.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: made, &corev1.ConfigMap{}: made}

	// The library forgives these, so courier's own uses of the name must too.
	options.Envshard.LeaseNamespace = strings.ToLower(strings.TrimSpace(options.Envshard.LeaseNamespace))
	if err := preflight(ctx, config, options.Envshard); err != nil {
		return nil, err
	}
	mgr, err := options.Envshard.NewManager(config, options.Manager)
	if err != nil {
		return nil, err
	}
	if err := kinds.checkServed(mgr.GetRESTMapper()); err != nil {
		return nil, err
	}
	pool, err := informerpool.New(mgr, informerpool.Options{
		Selector:      labels.SelectorFromSet(labels.Set{v1alpha1.AllowLabel: "true"}),
		MeterProvider: options.Envshard.MeterProvider,
	})
	if err != nil {
		return nil, err
	}
	sources := sources{pool: pool, live: mgr.GetAPIReader()}

	if err := addTokens(mgr, options, sources, issuers); err != nil {
		return nil, fmt.Errorf("cannot set up the Token controller: %w", err)
	}
	if err := addExports(mgr, options, sources, kinds); err != nil {
		return nil, fmt.Errorf("cannot set up the Export controller: %w", err)
	}
	return mgr, nil
}

func addTokens(mgr manager.Manager, options Options, sources sources, issuers issuers) error {
	meters := options.Envshard.MeterProvider
	tokens, err := tokencache.New[*holding](tokencache.Options{Name: "tokens", Size: maxHoldings, MeterProvider: meters})
	if err != nil {
		return err
	}
	unrevoked, err := newUnrevoked(mgr.GetClient(), meters, options.Envshard.LeaseNamespace)
	if err != nil {
		return err
	}
	overdue, err := newOverdue(meters)
	if err != nil {
		return err
	}
	r := &tokenReconciler{
		client:    mgr.GetClient(),
		live:      mgr.GetAPIReader(),
		secrets:   children[corev1.Secret, *corev1.Secret]{mgr.GetClient(), mgr.GetAPIReader(), secretMadeFor},
		sources:   sources,
		cache:     tokens,
		issuers:   issuers,
		unrevoked: unrevoked,
		overdue:   overdue,
		grace:     options.RevokeReplacedAfter,
		patience:  options.Envshard.GiveUpAfter,
	}
	if r.grace == 0 && !options.RevokeReplaced {
		r.grace = never
	}
	b := builder.ControllerManagedBy(mgr).For(&v1alpha1.Token{}).Owns(&corev1.Secret{}).WithOptions(options.workers())
	return controller.Complete(mgr, b, &v1alpha1.Token{}, controller.Lifecycle(r), controller.Children(&corev1.Secret{}))
}

func addExports(mgr manager.Manager, options Options, sources sources, kinds kindList) error {
	r := &exportReconciler{
		client:     mgr.GetClient(),
		live:       mgr.GetAPIReader(),
		configMaps: children[corev1.ConfigMap, *corev1.ConfigMap]{mgr.GetClient(), mgr.GetAPIReader(), configMapMadeFor},
		sources:    sources,
		kinds:      kinds,
	}
	b := builder.ControllerManagedBy(mgr).For(&v1alpha1.Export{}).Owns(&corev1.ConfigMap{}).WithOptions(options.workers())
	return controller.Complete(mgr, b, &v1alpha1.Export{}, controller.Lifecycle(r), controller.Children(&corev1.ConfigMap{}))
}

func (o Options) workers() crcontroller.Options {
	return crcontroller.Options{
		MaxConcurrentReconciles: o.Workers,
		// The default backs off for up to 16 minutes, which a token may not have.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, time.Minute),
	}
}
