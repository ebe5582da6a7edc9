// Package cluster is the CLI's I/O with the API server. It finds operators by
// their Leases, watches those, and reads and patches the metadata of objects.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/leaseclient"
)

const (
	// fieldManager is also the start of the user agent, from which the server
	// takes the manager of a write that names none.
	fieldManager = "envshard"
	pageSize     = 500

	// Both give way to --request-timeout.
	firstAnswerTimeout = 5 * time.Second
	requestTimeout     = 30 * time.Second
)

// A Connection is a cluster that has answered.
type Connection struct {
	config  *rest.Config
	timeout time.Duration
	term    Reporter
	mapper  func() (meta.RESTMapper, error)
	// skew is how far the server's clock is ahead of ours.
	skew time.Duration

	metadata metadata.Interface
	leases   coordinationclient.LeasesGetter
	events   coreclient.EventsGetter
	access   authorizationclient.SelfSubjectAccessReviewsGetter
}

// Connect fails within seconds if the API server does not answer. mapper is first called when a type is looked up.
func Connect(ctx context.Context, config *rest.Config, mapper func() (meta.RESTMapper, error), version string, term *terminal.Terminal) (*Connection, error) {
	config = rest.CopyConfig(config)
	c := &Connection{config: config, timeout: cmp.Or(config.Timeout, requestTimeout), term: term, mapper: mapper}
	patience := cmp.Or(config.Timeout, firstAnswerTimeout)
	// A timeout on the client would also end watches.
	config.Timeout, config.QPS, config.Burst = 0, 200, 400
	config.UserAgent, config.WarningHandler = fieldManager+"/"+version, term

	// Work on many objects has only a few requests on their way at once, so the server sets its pace.
	// With a rate limit, 5,000 objects would wait 23 s for it and 500 would wait 0.5 s.
	unlimited := rest.CopyConfig(config)
	unlimited.QPS = -1

	client, err := rest.HTTPClientFor(config)
	if err == nil {
		c.metadata, err = metadata.NewForConfigAndClient(unlimited, client)
	}
	if err == nil {
		c.leases, err = coordinationclient.NewForConfigAndClient(config, client)
	}
	if err == nil {
		c.events, err = coreclient.NewForConfigAndClient(unlimited, client)
	}
	if err == nil {
		c.access, err = authorizationclient.NewForConfigAndClient(config, client)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	if err := c.greet(ctx, client, patience); err != nil {
		return nil, fmt.Errorf("cannot reach the cluster at %s: %w. Check the network, --kubeconfig and --context", config.Host, err)
	}
	return c, nil
}

// greet takes any answer as a sign of life, and reads the server's clock from it.
func (c *Connection) greet(ctx context.Context, client *http.Client, patience time.Duration) error {
	server, _, err := rest.DefaultServerUrlFor(c.config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The count starts with the connection: before it, a credential plugin
	// may be waiting for somebody to log in.
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) {
		time.AfterFunc(patience, func() { cancel(fmt.Errorf("no answer in %s (--request-timeout waits longer)", patience)) })
	}})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("version").String(), nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return cmp.Or(context.Cause(ctx), failure.Err)
	} else if err != nil {
		return err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.skew = time.Until(date)
	}
	return response.Body.Close()
}

// Server returns the API server's address.
func (c *Connection) Server() string { return c.config.Host }

// ServerTime returns the time on the API server's clock, to a second. Only it
// may be compared with a timestamp that the server wrote.
func (c *Connection) ServerTime() time.Time { return time.Now().Add(c.skew) }

// LeaseClient returns a new client for an operator's Leases.
func (c *Connection) LeaseClient(operator Operator, timeout time.Duration) (*leaseclient.Client, error) {
	return leaseclient.New(c.config, operator.LeaseNamespace, operator.Name, timeout)
}
