package tokencache

import "time"

// An entry is the state of one slot. Its methods take the time and do no I/O.
type entry[T any] struct {
	// token is the latest token, or nil. inputs and refreshAt describe it.
	token     *Token[T]
	inputs    digest
	refreshAt time.Time

	// failure is zero unless the latest fetch failed.
	failure failure
	// flight is not nil while a fetch runs, and is closed at its end.
	flight chan struct{}
}

// A failure holds back fetches with the same inputs only, so that corrected
// credentials are tried at once.
type failure struct {
	err     error
	inputs  digest
	count   int
	retryAt time.Time
}

// A step is what one caller of Get has to do.
type step int

const (
	answer step = iota // return what the entry has
	lead               // fetch
	follow             // wait for another caller's fetch
)

func (e *entry[T]) next(inputs digest, now time.Time) step {
	valid := e.valid(inputs, now)
	switch {
	case valid && (now.Before(e.refreshAt) || e.flight != nil):
		return answer
	case e.flight != nil:
		return follow
	case e.failed(inputs) && now.Before(e.failure.retryAt):
		return answer
	case e.token != nil && e.inputs == inputs && now.Before(e.refreshAt):
		return answer // it expired within minRefresh
	}
	return lead
}

// result requires a token or a failure for these inputs.
func (e *entry[T]) result(inputs digest, now time.Time) (Result[T], error) {
	if !e.valid(inputs, now) {
		if e.failed(inputs) {
			return Result[T]{Next: e.failure.retryAt}, e.failure.err
		}
		return Result[T]{Next: e.refreshAt}, errExpired
	}
	result := Result[T]{Token: *e.token, Next: e.refreshAt}
	if e.failed(inputs) {
		result.Next, result.RefreshErr = e.failure.retryAt, e.failure.err
	}
	if !result.Next.After(now) {
		result.Next = now.Add(minRefresh) // another caller is refreshing it
	}
	if result.Next.After(result.Expiry) {
		result.Next = result.Expiry // the caller must learn that it has run out
	}
	return result, nil
}

func (e *entry[T]) valid(inputs digest, now time.Time) bool {
	return e.token != nil && e.inputs == inputs && now.Before(e.token.Expiry)
}

func (e *entry[T]) failed(inputs digest) bool {
	return e.failure.err != nil && e.failure.inputs == inputs
}

func (e *entry[T]) store(s slot, inputs digest, token Token[T]) {
	e.token, e.inputs, e.failure = &token, inputs, failure{}
	e.refreshAt = refreshTime(s, token.Issued, token.Expiry)
}

func (e *entry[T]) fail(inputs digest, err error, now time.Time) {
	count := 1
	if e.failed(inputs) {
		count += e.failure.count
	}
	e.failure = failure{err: err, inputs: inputs, count: count, retryAt: now.Add(retryDelay(err, count))}
}
