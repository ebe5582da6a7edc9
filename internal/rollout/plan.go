package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The values of a plan that leaves them out.
const (
	DefaultInterval = 5 * time.Minute
	DefaultTimeout  = 2 * time.Minute
)

// maxSelector bounds what a plan adds to each renewal of a Lease.
const maxSelector = 1024

// A Plan is what somebody asks of a canary.
type Plan struct {
	// Steps are percentages, in rising order.
	Steps []int `json:"steps,omitempty"`
	// Interval is how long each step is watched, once its objects have moved.
	Interval metav1.Duration `json:"interval,omitzero"`
	// Timeout is how long to wait for a canary that is away, or for objects that do not move.
	Timeout metav1.Duration `json:"timeout,omitzero"`
	Scope
}

// A Scope limits a canary to some of the objects. Its zero value is no limit.
type Scope struct {
	Namespace string `json:"namespace,omitempty"`
	// Selector is a label selector.
	Selector string `json:"selector,omitempty"`
}

// String words the scope as kubectl's flags.
func (s Scope) String() string {
	var flags []string
	if s.Namespace != "" {
		flags = append(flags, "-n "+s.Namespace)
	}
	if s.Selector != "" {
		flags = append(flags, "-l "+strconv.Quote(s.Selector))
	}
	return strings.Join(flags, " ")
}

// ParseSteps reads percentages as people type them, such as "1, 10%, 100".
func ParseSteps(text string) (steps []int, _ error) {
	for word := range strings.FieldsSeq(strings.NewReplacer(",", " ", "%", " ").Replace(text)) {
		n, err := strconv.Atoi(word)
		switch {
		case err != nil || n < 0 || n > 100:
			return nil, fmt.Errorf("%.20q is not a whole number from 0 to 100", word)
		case len(steps) > 0 && n <= steps[len(steps)-1]:
			return nil, errors.New("each percentage must be higher than the one before")
		}
		steps = append(steps, n)
	}
	if len(steps) == 0 {
		return nil, errors.New("give a whole number from 0 to 100")
	}
	return steps, nil
}

// ParseSelector checks a label selector, and returns it in one fixed spelling.
func ParseSelector(text string) (string, error) {
	if len(text) > maxSelector {
		return "", fmt.Errorf("the selector is longer than %d bytes", maxSelector)
	}
	selector, err := labels.Parse(text)
	if err != nil {
		return "", err
	}
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		// A handover changes these labels, so an object would go back and forth for ever.
		if strings.HasSuffix(r.Key(), ".envshard.dev/holder") || strings.HasSuffix(r.Key(), ".envshard.dev/partition") {
			return "", fmt.Errorf("the label %s changes when an object moves: choose by one of your own", r.Key())
		}
	}
	return selector.String(), nil
}

// Validate checks a plan, which may have come from a Lease that somebody wrote by hand.
func (p Plan) Validate() error {
	last := 0
	for _, percent := range p.Steps {
		if percent <= last || percent > 100 {
			return errors.New("the steps must begin above 0, rise, and end at 100 or less")
		}
		last = percent
	}
	if min(p.Interval.Duration, p.Timeout.Duration) < 0 {
		return errors.New("the interval and the timeout cannot be negative")
	}
	if p.Namespace != "" && len(validation.IsDNS1123Label(p.Namespace)) > 0 {
		return fmt.Errorf("%.80q is not the name of a namespace", p.Namespace)
	}
	_, err := ParseSelector(p.Selector)
	return err
}

// Equal reports whether two plans ask for the same.
func (p Plan) Equal(other Plan) bool {
	return slices.Equal(p.Steps, other.Steps) && p.interval() == other.interval() && p.timeout() == other.timeout() && p.Scope == other.Scope
}

func (p Plan) interval() time.Duration { return cmp.Or(p.Interval.Duration, DefaultInterval) }
func (p Plan) timeout() time.Duration  { return cmp.Or(p.Timeout.Duration, DefaultTimeout) }

// after returns the first step above a percentage, or 0 if there is none.
func (p Plan) after(percent int) int {
	if at := slices.IndexFunc(p.Steps, func(step int) bool { return step > percent }); at >= 0 {
		return p.Steps[at]
	}
	return 0
}
