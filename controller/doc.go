// Package controller runs a controller-runtime operator as many instances, in
// many environments, with one owner for each object.
//
// It cannot stop a write that is made without the reconcile's context, or
// through a client that was not built from the manager's config. Effects
// outside Kubernetes stop only if they honour that context.
//
// Replace ctrl.NewManager with [Options.NewManager], and a builder's Complete
// with [Complete]. The reconciler can stay as it is, or use [Lifecycle] and
// leave its finalizer to the library.
package controller
