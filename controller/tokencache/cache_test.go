package tokencache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/controller/internal/scope"
)

var errDown = errors.New("the issuer is down")

// An issuer numbers its tokens, which last an hour.
type issuer struct {
	calls atomic.Int64
	err   error
	delay time.Duration
}

func (i *issuer) fetch(ctx context.Context) (Token[int64], error) {
	n := i.calls.Add(1)
	select {
	case <-time.After(i.delay):
	case <-ctx.Done():
		return Token[int64]{}, ctx.Err()
	}
	return Token[int64]{Value: n, Expiry: time.Now().Add(time.Hour)}, i.err
}

func newCache(t *testing.T, options Options) *Cache[int64] {
	t.Helper()
	c, err := New[int64](options)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func object(t *testing.T, uid string) (context.Context, *scope.Scope) {
	s := &scope.Scope{UID: types.UID(uid)}
	return context.WithValue(t.Context(), scope.Key{}, s), s
}

func expect(ctx context.Context, t *testing.T, c *Cache[int64], key Key, i *issuer, want int64) Result[int64] {
	t.Helper()
	result, err := c.Get(ctx, key, i.fetch)
	if err != nil || result.Value != want {
		t.Errorf("got token %d and error %v, want token %d", result.Value, err, want)
	}
	return result
}

func TestServesATokenUntilItsRefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, i := newCache(t, Options{}), &issuer{}
		first := expect(t.Context(), t, c, Key{}, i, 1)
		time.Sleep(first.RequeueAfter() - time.Second)
		expect(t.Context(), t, c, Key{}, i, 1)
		time.Sleep(time.Second)
		expect(t.Context(), t, c, Key{}, i, 2)
	})
}

func TestKeysDoNotCollide(t *testing.T) {
	c, i := newCache(t, Options{}), &issuer{}
	a, _ := object(t, "a")
	b, _ := object(t, "b")
	expect(a, t, c, Key{Inputs: []string{"ab", "c"}}, i, 1)
	expect(b, t, c, Key{Inputs: []string{"ab", "c"}}, i, 2)
	expect(t.Context(), t, c, Key{Inputs: []string{"ab", "c"}}, i, 3)
	expect(a, t, c, Key{Name: "other", Inputs: []string{"ab", "c"}}, i, 4)
	expect(a, t, c, Key{Inputs: []string{"ab", "c"}}, i, 1)
	expect(a, t, c, Key{Inputs: []string{"a", "bc"}}, i, 5)
	expect(a, t, c, Key{Inputs: []string{"a bc"}}, i, 6)
	if n := c.entries.Len(); n != 4 {
		t.Errorf("%d entries, want 4: new inputs replace a token", n)
	}
}

func TestCallersOfOneKeyShareAFetchAndBlockNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, slow := newCache(t, Options{}), &issuer{delay: time.Minute}
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { expect(t.Context(), t, c, Key{}, slow, 1) })
		}
		synctest.Wait()
		start := time.Now()
		expect(t.Context(), t, c, Key{Name: "other"}, &issuer{}, 1)
		if time.Since(start) != 0 {
			t.Error("another key waited for the slow issuer")
		}
		callers.Wait()

		// During a refresh, the others have the old token at once.
		time.Sleep(50 * time.Minute)
		callers.Go(func() { expect(t.Context(), t, c, Key{}, slow, 2) })
		synctest.Wait()
		expect(t.Context(), t, c, Key{}, slow, 1)
		callers.Wait()
	})
}

func TestAWaiterTakesOverFromACallerThatLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, i := newCache(t, Options{}), &issuer{delay: time.Minute}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		go func() {
			if _, err := c.Get(ctx, Key{}, i.fetch); !errors.Is(err, context.Canceled) {
				t.Errorf("the caller that left got %v", err)
			}
		}()
		synctest.Wait()
		expect(t.Context(), t, c, Key{}, i, 2)
	})
}

func TestAPanicInFetchDoesNotWedgeTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Options{})
		func() {
			defer func() { _ = recover() }()
			_, _ = c.Get(t.Context(), Key{}, func(context.Context) (Token[int64], error) { panic("bug") })
		}()
		expect(t.Context(), t, c, Key{}, &issuer{}, 1)
	})
}

func TestServesAValidTokenWhileRefreshFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, i := newCache(t, Options{}), &issuer{}
		result := expect(t.Context(), t, c, Key{}, i, 1)
		expiry := result.Expiry
		i.err = errDown
		for time.Sleep(result.RequeueAfter()); time.Now().Before(expiry); time.Sleep(result.RequeueAfter()) {
			if result = expect(t.Context(), t, c, Key{}, i, 1); !errors.Is(result.RefreshErr, errDown) {
				t.Fatalf("RefreshErr is %v", result.RefreshErr)
			}
		}
		if time.Since(expiry) > time.Millisecond { // The least that RequeueAfter returns.
			t.Errorf("the caller came back %s after the expiry", time.Since(expiry))
		}
		if n := i.calls.Load(); n < 10 || n > 40 {
			t.Errorf("%d calls in at most half an hour, want about one a minute", n)
		}
		result, err := c.Get(t.Context(), Key{}, i.fetch)
		if !errors.Is(err, errDown) || result.Value != 0 {
			t.Fatalf("after the expiry, got token %d and error %v", result.Value, err)
		}

		i.err = nil
		time.Sleep(result.RequeueAfter())
		if result = expect(t.Context(), t, c, Key{}, i, i.calls.Load()+1); result.RefreshErr != nil {
			t.Errorf("RefreshErr is still %v", result.RefreshErr)
		}
	})
}

func TestHonoursRetryAfterWithoutWaiting(t *testing.T) {
	for name, refusal := range map[string]error{
		"marked":     fmt.Errorf("wrapped: %w", RetryAfter(errDown, 10*time.Minute)),
		"API server": apierrors.NewTooManyRequests("slow down", 600),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, i := newCache(t, Options{}), &issuer{err: refusal}
				for minute := range 10 {
					before := time.Now()
					result, err := c.Get(t.Context(), Key{}, i.fetch)
					if !errors.Is(err, refusal) || time.Since(before) != 0 || i.calls.Load() != 1 {
						t.Fatalf("minute %d: error %v after %s and %d calls", minute, err, time.Since(before), i.calls.Load())
					}
					if left := time.Duration(10-minute) * time.Minute; result.RequeueAfter() < left {
						t.Fatalf("told to come back in %s, want %s or more", result.RequeueAfter(), left)
					}
					time.Sleep(time.Minute - time.Millisecond)
				}
				i.err = nil
				expect(t.Context(), t, c, Key{Inputs: []string{"corrected"}}, i, 2)
			})
		})
	}
}

func TestOddLifetimesCauseNoHotLoopAndNoEternalToken(t *testing.T) {
	for name, c := range map[string]struct {
		lifetime    time.Duration
		least, most time.Duration
	}{
		"none":        {0, 150 * time.Second, 225 * time.Second},
		"past":        {-time.Hour, time.Second, 2 * time.Second},
		"one century": {100 * 365 * 24 * time.Hour, 12 * time.Hour, 18 * time.Hour},
		"a moment":    {time.Millisecond, minRefresh, minRefresh},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cache, start := newCache(t, Options{}), time.Now()
				var calls []time.Duration
				for len(calls) < 2 {
					result, _ := cache.Get(t.Context(), Key{}, func(context.Context) (token Token[int64], _ error) {
						calls = append(calls, time.Since(start))
						if c.lifetime != 0 {
							token.Expiry = time.Now().Add(c.lifetime)
						}
						return token, nil
					})
					time.Sleep(result.RequeueAfter())
				}
				if calls[1] < c.least || calls[1] > c.most {
					t.Errorf("the second call came after %s, want %s to %s", calls[1], c.least, c.most)
				}
			})
		})
	}
}

func TestAnIssuerThatReturnsAnOldTokenCausesNoHotLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, fetches := newCache(t, Options{}), 0
		old := Token[int64]{Issued: time.Now().Add(-48 * time.Hour), Expiry: time.Now().Add(time.Hour)}
		for time.Until(old.Expiry) > time.Minute {
			result, _ := c.Get(t.Context(), Key{}, func(context.Context) (Token[int64], error) { fetches++; return old, nil })
			time.Sleep(result.RequeueAfter())
		}
		if fetches < 3 || fetches > 6 {
			t.Errorf("%d fetches in the token's last hour", fetches)
		}
	})
}

func TestAFetchDoesNotReplaceWhatWasPutMeanwhile(t *testing.T) {
	c := newCache(t, Options{})
	result, err := c.Get(t.Context(), Key{Inputs: []string{"old"}}, func(ctx context.Context) (Token[int64], error) {
		c.Put(ctx, Key{Inputs: []string{"new"}}, Token[int64]{Value: 2})
		return Token[int64]{Value: 1}, nil
	})
	if last, _ := c.Last(t.Context(), ""); err != nil || result.Value != 1 || last.Value != 2 {
		t.Errorf("Get gave %d and %v, and the cache keeps %d", result.Value, err, last.Value)
	}
}

func TestRefreshesSpreadOutAndSurviveAHandover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, next, i := newCache(t, Options{}), newCache(t, Options{}), &issuer{}
		var perMinute [60]int
		for n := range int64(200) {
			ctx, _ := object(t, fmt.Sprint(n))
			result := expect(ctx, t, c, Key{}, i, n+1)
			perMinute[int(result.RequeueAfter().Minutes())]++

			next.Put(ctx, Key{}, result.Token)
			if adopted := expect(ctx, t, next, Key{}, i, n+1); !adopted.Next.Equal(result.Next) {
				t.Fatalf("the next owner refreshes at %s, the last at %s", adopted.Next, result.Next)
			}
		}
		if slices.Max(perMinute[:30])+slices.Max(perMinute[45:]) > 0 || slices.Max(perMinute[:]) > 30 {
			t.Errorf("refreshes per minute: %v", perMinute)
		}
	})
}

func TestLastAndForget(t *testing.T) {
	c, i := newCache(t, Options{}), &issuer{}
	expect(t.Context(), t, c, Key{Inputs: []string{"old"}}, i, 1)
	if _, err := c.Get(t.Context(), Key{Inputs: []string{"new"}}, (&issuer{err: errDown}).fetch); err == nil {
		t.Error("a token from other inputs was served")
	}
	if token, ok := c.Last(t.Context(), ""); !ok || token.Value != 1 {
		t.Errorf("Last gave %v, %t", token, ok)
	}
	c.Forget(t.Context(), "")
	if _, ok := c.Last(t.Context(), ""); ok {
		t.Error("the token is still there")
	}
}

func TestTokensGoWithTheirObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, i := newCache(t, Options{}), &issuer{delay: time.Second}
		ctx, s := object(t, "a")
		expect(ctx, t, c, Key{Name: "before"}, i, 1)
		time.AfterFunc(time.Millisecond, s.End)
		expect(ctx, t, c, Key{Name: "during"}, i, 2)
		expect(ctx, t, c, Key{Name: "after"}, i, 3)
		if c.entries.Len() != 0 || len(c.names) != 0 {
			t.Errorf("%d entries and %d objects are left", c.entries.Len(), len(c.names))
		}
	})
}

func TestIsBoundedAndCounts(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	c, i := newCache(t, Options{Name: "test", Size: 2, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}), &issuer{}
	ctx, s := object(t, "a")
	expect(ctx, t, c, Key{Name: "x"}, i, 1)
	expect(ctx, t, c, Key{Name: "y"}, i, 2)
	expect(ctx, t, c, Key{Name: "x"}, i, 1)
	expect(t.Context(), t, c, Key{Name: "z"}, i, 3)
	if _, ok := c.Last(ctx, "y"); ok {
		t.Error("the least recently used token is still there")
	}
	s.End()

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, m := range collected.ScopeMetrics[0].Metrics {
		for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
			last, _ := point.Attributes.Get(point.Attributes.Len() - 1)
			got = append(got, fmt.Sprint(m.Name, " ", last.Value.AsString(), " ", point.Value))
		}
	}
	slices.Sort(got)
	if want := []string{
		"envshard.token_cache.entries test 1",
		"envshard.token_cache.evictions capacity 1",
		"envshard.token_cache.evictions released 1",
		"envshard.token_cache.fetches ok 3",
		"envshard.token_cache.requests hit 1",
		"envshard.token_cache.requests miss 3",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRefusesANegativeSize(t *testing.T) {
	if _, err := New[string](Options{Size: -1}); err == nil {
		t.Error("no error")
	}
}
