package tokencache_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/tokencache"
)

// pusher pushes to a registry on behalf of each object that it reconciles.
type pusher struct{ tokens *tokencache.Cache[string] }

func (r pusher) reconcile(ctx context.Context, user, password string) (reconcile.Result, error) {
	key := tokencache.Key{Inputs: []string{user, password}}
	token, err := r.tokens.Get(ctx, key, func(ctx context.Context) (tokencache.Token[string], error) {
		text, expiry, err := login(ctx, user, password)
		return tokencache.Token[string]{Value: text, Expiry: expiry}, err
	})
	if err != nil {
		log.FromContext(ctx).Info("No token yet", "cause", err.Error())
		return reconcile.Result{RequeueAfter: token.RequeueAfter()}, nil
	}
	return reconcile.Result{RequeueAfter: token.RequeueAfter()}, push(ctx, token.Value)
}

func login(_ context.Context, user, _ string) (string, time.Time, error) {
	fmt.Println("logging in as", user)
	return "opaque", time.Now().Add(time.Hour), nil
}

func push(_ context.Context, token string) error {
	fmt.Println("pushing with", token)
	return nil
}

func Example() {
	tokens, err := tokencache.New[string](tokencache.Options{Name: "registry"})
	if err != nil {
		panic(err)
	}
	// With a real reconcile's context, the token would go with its object.
	for _, password := range []string{"first", "first", "rotated"} {
		if _, err := (pusher{tokens}).reconcile(context.Background(), "robot", password); err != nil {
			panic(err)
		}
	}
	// Output:
	// logging in as robot
	// pushing with opaque
	// pushing with opaque
	// logging in as robot
	// pushing with opaque
}

func ExampleRetryAfter() {
	tokens, err := tokencache.New[string](tokencache.Options{})
	if err != nil {
		panic(err)
	}
	for range 2 {
		result, err := tokens.Get(context.Background(), tokencache.Key{}, func(context.Context) (tokencache.Token[string], error) {
			fmt.Println("asking the issuer")
			return tokencache.Token[string]{}, tokencache.RetryAfter(errors.New("too many requests"), time.Hour)
		})
		fmt.Println(err, result.RequeueAfter() > 50*time.Minute)
	}
	// Output:
	// asking the issuer
	// too many requests true
	// too many requests true
}

// A new owner adopts the token that the last one stored, and spares the issuer.
func ExampleCache_Put() {
	tokens, err := tokencache.New[string](tokencache.Options{})
	if err != nil {
		panic(err)
	}
	ctx, key := context.Background(), tokencache.Key{Name: "api"}
	if _, known := tokens.Last(ctx, key.Name); !known {
		issued := time.Now().Add(-10 * time.Minute)
		tokens.Put(ctx, key, tokencache.Token[string]{Value: "stored", Issued: issued, Expiry: issued.Add(time.Hour)})
	}
	token, err := tokens.Get(ctx, key, func(context.Context) (tokencache.Token[string], error) {
		return tokencache.Token[string]{Value: "new"}, nil
	})
	fmt.Println(token.Value, err)
	// Output: stored <nil>
}
