package adopt

import (
	"flag"
	"slices"
	"testing"

	"envshard.dev/envshard/controller"
)

func TestTheLibrarysFlagsAreKnown(t *testing.T) {
	flags := flag.NewFlagSet("envshard", flag.ContinueOnError)
	new(controller.Options).BindFlags(flags)
	var names []string
	flags.VisitAll(func(f *flag.Flag) { names = append(names, f.Name) })
	if !slices.Equal(names, libraryFlags) {
		t.Errorf("the library has the flags %q", names)
	}
}
