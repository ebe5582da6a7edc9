// Package telemetry turns what an operator does into traces, metrics and
// log lines, and notices when something else keeps undoing its writes.
//
// It sees only the requests that pass through [Recorder.Transport], and ties a
// write to its reconcile only if the write is made with that reconcile's
// context. It records which fields a write touches and never their values.
//
// docs/telemetry.md lists every span, attribute and metric.
package telemetry
