package member

import "fmt"

// unreadableLeases has, for each Lease that cannot be read, the problem that was last reported.
type unreadableLeases map[string]string

// news returns what is wrong with the Leases, each problem once for as long as it lasts.
func (reported *unreadableLeases) news(s *self) (problems []error) {
	var current unreadableLeases
	for name, problem := range s.roster.Unreadable() {
		if current == nil {
			current = unreadableLeases{}
		}
		if current[name] = problem.Error(); (*reported)[name] != current[name] {
			problems = append(problems, fmt.Errorf("cannot read Lease %s/%s: %w", s.config.LeaseNamespace, name, problem))
		}
	}
	*reported = current
	return problems
}
