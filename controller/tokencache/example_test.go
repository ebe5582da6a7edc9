package tokencache_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"envshard.dev/envshard/controller/tokencache"
)

func Example() {
	tokens, err := tokencache.New[string](tokencache.Options{Name: "registry"})
	if err != nil {
		panic(err)
	}

	// In a reconciler, pass on its context: the token then goes with the object.
	reconcile := func(ctx context.Context, password string) {
		key := tokencache.Key{Inputs: []string{"robot", password}}
		token, err := tokens.Get(ctx, key, func(context.Context) (tokencache.Token[string], error) {
			fmt.Println("logging in")
			return tokencache.Token[string]{Value: "opaque", Expiry: time.Now().Add(time.Hour)}, nil
		})
		// Return reconcile.Result{RequeueAfter: token.RequeueAfter()}.
		fmt.Println(token.Value, err, token.Next.Before(token.Expiry))
	}
	reconcile(context.Background(), "first")
	reconcile(context.Background(), "first")
	reconcile(context.Background(), "rotated")
	// Output:
	// logging in
	// opaque <nil> true
	// opaque <nil> true
	// logging in
	// opaque <nil> true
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
