// Package controller runs a controller-runtime operator as many instances, in
// many environments, with one owner for each object.
//
// An operator that is correct under leader election stays correct, provided that
// its reconciles share no memory.
//
// Replace ctrl.NewManager with [Options.NewManager], and a builder's Complete
// with [Complete]. The reconciler can stay as it is, or use [Lifecycle] and
// leave its finalizer to the library.
package controller
