// Package ui is the page of "envshard ui". It draws what packages survey, report and
// timeline say, and judges nothing itself.
//
// One monitor reads the cluster for all tabs. Each screen is a whole HTML document, which
// the browser asks for again a few times a second and merges into the one that it shows.
// A stream would hold a connection, and a browser allows only six to one address.
package ui

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
)

// Options say what to show, and where.
type Options struct {
	// Finder finds the operators to show.
	target.Finder
	// Cluster names the cluster for a person.
	Cluster string
	// Namespace limits the objects. It is empty for all.
	Namespace string
	// Port is on 127.0.0.1. With 0 the system chooses one.
	Port int
}

// A Server serves the page.
type Server struct {
	options  Options
	listener net.Listener
	// root starts every path, and is the secret. A cookie would not do, since a browser
	// sends that to every port of 127.0.0.1.
	root string
	// ticket is a path that leads to root once.
	ticket     string
	ticketUsed atomic.Bool

	monitor *monitor
	watches *watches
	caption atomic.Pointer[Caption]
	visited atomic.Bool
}

// A Caption tells, above every screen, what the demo is doing.
type Caption struct {
	Step, Steps int
	Title       string
	Findings    []string
	// Object or Rollout, if set, is where the step can be seen best.
	Object  *report.Reference
	Rollout bool
}

// Listen takes the port. The address works once [Server.Serve] is called.
func Listen(o Options) (*Server, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(o.Port)))
	if err != nil {
		return nil, fmt.Errorf("cannot serve the page: %w. Choose another --port, or leave it out for a free one", err)
	}
	return &Server{options: o, listener: listener, root: "/" + rand.Text(), ticket: "/" + rand.Text()}, nil
}

// URL returns the page's address, with its secret.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() + s.root + "/" }

// OneTimeURL returns an address that leads to the page once. It is for a browser's
// command line, which the machine's other users can read.
func (s *Server) OneTimeURL() string { return "http://" + s.listener.Addr().String() + s.ticket }

// Narrate replaces the caption.
func (s *Server) Narrate(c Caption) { s.caption.Store(&c) }

// Visited reports whether a browser has asked for a screen.
func (s *Server) Visited() bool { return s.visited.Load() }

// Serve reads the cluster and answers browsers, until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	// Each frame turns the last into garbage. At the default pace, that would fill as much memory again as is in use.
	defer debug.SetGCPercent(debug.SetGCPercent(60))
	s.monitor = startMonitor(ctx, s.options)
	s.watches = newWatches(ctx, s.options, s.monitor)

	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.Handle("GET /static/{library}/{file}", http.FileServerFS(files))
	for pattern, show := range map[string]screen{
		"/{$}":                            s.overview,
		"/of/{leases}/{operator}":         s.overview,
		"/of/{leases}/{operator}/objects": s.objects,
		"/of/{leases}/{operator}/objects/{kind}/{name}":             s.object,
		"/of/{leases}/{operator}/objects/{kind}/{namespace}/{name}": s.object,
		"/of/{leases}/{operator}/rollout":                           s.rollout,
		"/":                                                         s.notFound,
	} {
		mux.Handle("GET "+pattern, s.handler(show))
	}
	server := &http.Server{Handler: s.guard(mux), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
