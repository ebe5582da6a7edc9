// Package untranslated keeps kubectl's packages from loading their translations. They would do that
// at every start, for help texts that envshard never shows, and it takes most of the start's time.
//
// It comes in time because Go initializes the packages that are ready in the order of their paths.
package untranslated

import "k8s.io/kubectl/pkg/util/i18n"

// It fails only if it comes too late.
var _ = i18n.SetLoadTranslationsFunc(func() error { return nil })
