package courier

import (
	"errors"
	"fmt"
)

// The reasons in conditions. docs/courier.md explains each.
const (
	reasonIssued    = "Issued"
	reasonExported  = "Exported"
	reasonSuspended = "Suspended"

	// Someone has to act.
	reasonNameTaken          = "NameTaken"
	reasonSourceNotFound     = "SourceNotFound"
	reasonSourceNotAllowed   = "SourceNotAllowed"
	reasonKindNotAllowed     = "KindNotAllowed"
	reasonKindNotInstalled   = "KindNotInstalled"
	reasonKindForbidden      = "KindForbidden"
	reasonInvalidCredentials = "InvalidCredentials"
	reasonIssuerNotAllowed   = "IssuerNotAllowed"
	reasonNotAsRequested     = "NotAsRequested"
	reasonInvalidPath        = "InvalidPath"
	reasonPathNotFound       = "PathNotFound"
	reasonTooLarge           = "TooLarge"
	reasonCycle              = "Cycle"

	// courier is retrying.
	reasonIssueFailed  = "IssueFailed"
	reasonStoreFailed  = "StoreFailed"
	reasonRevokeFailed = "RevokeFailed"
	reasonAPIError     = "APIError"
)

// A problem is a failure that courier expects. It goes into the object's
// conditions and has a retry of its own, so controller-runtime never sees it.
type problem struct {
	reason, message string
	// stalled is whether retrying alone will not help.
	stalled bool
}

func (p *problem) Error() string { return p.message }

func stalled(reason, format string, args ...any) error {
	return &problem{reason: reason, message: fmt.Sprintf(format, args...), stalled: true}
}

func retrying(reason, format string, args ...any) error {
	return &problem{reason: reason, message: fmt.Sprintf(format, args...)}
}

// asProblem describes any error, one that was not expected as an APIError.
func asProblem(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	return &problem{reason: reasonAPIError, message: err.Error()}
}

// reasonOf is empty for nil.
func reasonOf(err error) string {
	if err == nil {
		return ""
	}
	return asProblem(err).reason
}
