// Package controller has what the rewriting of a manager calls, and no dependencies to load.
package controller

import (
	"flag"

	ctrl "sigs.k8s.io/controller-runtime"
)

type Options struct{ Operator, LeaseNamespace string }

func (*Options) BindFlags(*flag.FlagSet) {}

func (Options) NewManager(*ctrl.Config, ctrl.Options) (ctrl.Manager, error) { return nil, nil }
