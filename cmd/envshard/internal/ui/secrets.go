package ui

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/mask"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/unwell"
)

const heldBack = "The message is held back until the Secrets that it may quote have been read."

// secrets keeps the values of Secrets out of the messages that come from Events, as a
// timeline does for its own. It reads only the namespaces whose messages are on a screen,
// which is all of them for a message about a cluster-scoped object.
type secrets struct {
	ctx        context.Context // It bounds the reads, which outlive the request that began them.
	connection *cluster.Connection

	mu         sync.Mutex
	namespaces map[string]*namespaceSecrets
}

type namespaceSecrets struct {
	// mask is nil unless the Secrets were read after the Events that are being shown.
	mask atomic.Pointer[mask.Mask]
	// asked is when a screen last did. The lock of the secrets guards it.
	asked time.Time

	reading sync.Mutex
	reader  *cluster.Family
	values  mask.Values
}

// hide returns a text about an object in a namespace, without the values of the Secrets there.
// A text about a cluster-scoped object, whose namespace is "", may quote a Secret of any namespace.
func (s *secrets) hide(namespace, text string) string {
	if text == "" {
		return text
	}
	s.mu.Lock()
	n := s.namespaces[namespace]
	if n == nil {
		n = &namespaceSecrets{}
		s.namespaces[namespace] = n
		go n.read(s.ctx, s.connection, namespace)
	}
	n.asked = time.Now()
	s.mu.Unlock()
	if m := n.mask.Load(); m != nil {
		return m.Text(text)
	}
	return heldBack
}

// hideIn changes the messages of the problems that quote an Event.
func (s *secrets) hideIn(problems []report.Problem) {
	for i, p := range problems {
		if p.Object != nil && (p.Reason == report.WriteWar || p.Reason == string(decision.WriteRefused) || unwell.Reason(p.Reason).Rank() >= 0) {
			problems[i].Message = s.hide(p.Object.Namespace, p.Message)
		}
	}
}

// hideInFacts returns a copy of an explanation whose facts quote no Secret.
func (s *secrets) hideInFacts(e report.Explanation) report.Explanation {
	if e.Trouble != nil {
		e.Trouble = new(*e.Trouble)
		e.Trouble.Error = s.hide(e.Object.Namespace, e.Trouble.Error)
	}
	e.Pauses = slices.Clone(e.Pauses)
	for i, p := range e.Pauses {
		e.Pauses[i] = s.hideInPause(e.Object.Namespace, p)
	}
	return e
}

// hideInPause comes before the pause is worded, since that may cut a value short.
func (s *secrets) hideInPause(namespace string, p report.Pause) report.Pause {
	if p.Of == report.OfOperator && namespace != "" {
		p.Reason = s.hide("", p.Reason) // A user who may not list those of all namespaces is left with the next line.
	}
	p.Reason = s.hide(namespace, p.Reason)
	return p
}

// refresh must be called between reading Events and showing them, since they may quote a new Secret.
func (s *secrets) refresh(ctx context.Context) {
	s.mu.Lock()
	maps.DeleteFunc(s.namespaces, func(_ string, n *namespaceSecrets) bool { return time.Since(n.asked) > watchLinger })
	namespaces := maps.Clone(s.namespaces)
	s.mu.Unlock()
	for name, n := range namespaces {
		n.read(ctx, s.connection, name)
	}
}

func (n *namespaceSecrets) read(ctx context.Context, connection *cluster.Connection, namespace string) {
	n.reading.Lock()
	defer n.reading.Unlock()
	if n.reader == nil {
		var err error
		// The screen of an object says so if the user may not list Secrets.
		if n.reader, err = connection.ReportingTo(&notices{}).NewFamily(); err != nil {
			return
		}
	}
	changed, ok := n.reader.Secrets(ctx, namespace)
	for _, secret := range changed {
		document, _ := json.Marshal(secret.Content) // It was decoded from JSON.
		n.values.Learn(document)
	}
	if !ok {
		n.mask.Store(nil)
	} else if len(changed) > 0 || n.mask.Load() == nil {
		n.mask.Store(new(n.values.Mask()))
	}
}
