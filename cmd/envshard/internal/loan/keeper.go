package loan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

// joinTimeout bounds the wait for a keeper's Lease.
const joinTimeout = 30 * time.Second

// A keeper holds the Lease that loans name. However the process ends, they are
// void once that Lease is.
type keeper struct {
	member    *member.Member
	reference format.Reference
	duration  time.Duration
	cancel    context.CancelFunc
	// done is closed when the Lease is gone for good, after err is set.
	done chan struct{}
	err  error
}

// startKeeper returns once every instance can see the keeper. ctx bounds only
// that wait: the keeper must outlast an interrupt, to end the loan in order.
func (l *Loan) startKeeper(ctx context.Context, scopes []format.LoanScope) (*keeper, error) {
	client, err := l.Connection.LeaseClient(l.Operator, l.LeaseDuration/2)
	if err != nil {
		return nil, err
	}
	k := &keeper{duration: l.LeaseDuration, done: make(chan struct{}), member: member.New(member.Config{
		Operator: l.Operator.Name, Environment: l.Environment, LeaseNamespace: l.Operator.LeaseNamespace,
		LeaseDuration: l.LeaseDuration, Profile: l.Operator.Profile, Version: l.Version, Host: l.host,
		Keeper: true, LoanScopes: scopes,
	})}
	var running context.Context
	running, k.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(k.done)
		k.err = k.member.Run(running, member.Shell{Client: client, Clock: lease.SystemClock(), Log: logr.Discard()})
	}()

	ctx, cancel := context.WithTimeoutCause(ctx, joinTimeout,
		fmt.Errorf("cannot hold a Lease in %s: its renewals fail, or do not come back on the watch", l.Operator.LeaseNamespace))
	defer cancel()
	err = cluster.Poll(ctx, func() (bool, error) {
		if k.lost() {
			return false, cmp.Or(k.err, errors.New("the keeper's Lease was revoked as soon as it was made. Try a longer --lease-duration"))
		}
		view := k.member.View()
		k.reference = format.Reference{Environment: l.Environment, Token: view.Identity()}
		return view.Ready() == nil, nil
	})
	if err != nil {
		k.release()
		return nil, err
	}
	return k, nil
}

func (k *keeper) lost() bool {
	select {
	case <-k.done:
		return true
	default:
		return false
	}
}

func (k *keeper) holding() bool { return k.member.View().Ready() == nil }

// release gives the Lease up. If that takes its whole duration, it has run out anyway.
func (k *keeper) release() {
	k.member.Leave()
	giveUp := time.AfterFunc(k.duration, k.cancel)
	defer giveUp.Stop()
	<-k.done
	k.cancel()
}
