package steward

import (
	"time"

	"golang.org/x/time/rate"
)

// An object gets at most ten repairs in any minute.
const (
	repairBurst = 4
	repairEvery = 10 * time.Second
)

// A budget says whose repairs a write counts among. A war over a child must not
// hold up its owner's finalizer.
type budget int

const (
	ofTheObject budget = iota
	ofItsChildren
	budgets
)

// repair runs a write that undoes somebody else's, unless there have been too
// many of late: answering each one would be our half of a write war. It reports
// whether it ran.
func (e *entry) repair(of budget, write func() error) (bool, error) {
	e.mu.Lock()
	var limit *rate.Limiter
	if t := e.tenancy; t != nil {
		if t.repairs[of] == nil {
			t.repairs[of] = rate.NewLimiter(rate.Every(repairEvery), repairBurst)
		}
		limit = t.repairs[of]
	}
	e.mu.Unlock()
	if limit != nil && limit.Tokens() < 1 {
		return false, nil
	}
	err := write()
	if limit != nil && err == nil {
		limit.Reserve()
	}
	return true, err
}
