package sandbox

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// auditPolicy logs one line for each request, when it ends.
func auditPolicy(options Options) string {
	if options.AuditPolicy != "" {
		return options.AuditPolicy
	}
	reads, writes := "None", "Request"
	if options.AuditReads {
		reads = "Metadata"
	}
	if options.AuditResponses {
		writes = "RequestResponse"
	}
	return `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
omitManagedFields: true
rules:
- {level: None, users: ["system:apiserver"]}
- {level: None, nonResourceURLs: ["*"]}
- {level: ` + reads + `, verbs: [get, list, watch]}
- level: Metadata # These bodies hold tokens.
  resources:
  - {group: "", resources: [secrets, serviceaccounts/token]}
  - {group: authentication.k8s.io}
- {level: ` + writes + `}
`
}

// Audit returns the requests in the audit log that match, in the order in which
// they ended. A request is there once its client has the whole reply; a watch
// can show its effect a moment sooner.
func (c *Cluster) Audit(filter Filter) ([]Request, error) {
	c.audit.mu.Lock()
	defer c.audit.mu.Unlock()
	if err := c.audit.catchUp(); err != nil {
		return nil, fmt.Errorf("cannot read the audit log: %w", err)
	}
	var matches []Request
	for _, request := range c.audit.requests {
		if filter.Matches(request) {
			matches = append(matches, request)
		}
	}
	return matches, nil
}

// auditLog parses each line once, since tests poll it.
type auditLog struct {
	path string

	mu       sync.Mutex
	offset   int64 // Invariant: at the start of a line.
	requests []Request
}

func (l *auditLog) catchUp() error {
	file, err := os.Open(l.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Seek(l.offset, io.SeekStart); err != nil {
		return err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // The rest of this line is yet to be written.
		} else if err != nil {
			return err
		}
		request, err := parseRequest(line)
		if err != nil {
			return fmt.Errorf("at byte %d: %w", l.offset, err)
		}
		l.offset += int64(len(line))
		l.requests = append(l.requests, request)
	}
}

// parseRequest reads an audit.k8s.io/v1 Event. Its Go type would bring
// k8s.io/apiserver into the CLI for a dozen fields.
func parseRequest(line []byte) (Request, error) {
	var event struct {
		AuditID, Verb, RequestURI, UserAgent     string
		User                                     struct{ Username string }
		ObjectRef                                struct{ APIGroup, Resource, Subresource, Namespace, Name string }
		ResponseStatus                           struct{ Code int }
		RequestObject, ResponseObject            json.RawMessage
		RequestReceivedTimestamp, StageTimestamp time.Time
	}
	err := json.Unmarshal(line, &event)
	object := event.ObjectRef
	return Request{
		ID: event.AuditID, Verb: event.Verb, URI: event.RequestURI,
		User: event.User.Username, UserAgent: event.UserAgent,
		Group: object.APIGroup, Resource: object.Resource, Subresource: object.Subresource,
		Namespace: object.Namespace, Name: object.Name,
		Code: event.ResponseStatus.Code, Body: event.RequestObject, Response: event.ResponseObject,
		Received: event.RequestReceivedTimestamp, Completed: event.StageTimestamp,
	}, err
}
