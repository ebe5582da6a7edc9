package program

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

func TestAReplaceDirectiveDecidesTheVersionUnlessItNamesAFork(t *testing.T) {
	for _, test := range []struct{ required, path, version, says string }{
		{"v0.24.0", ControllerRuntime, "v0.23.0", "Take its replace directive out"},
		{"v0.23.0", ControllerRuntime, "v0.24.0", "<nil>"},
		{"v0.24.0", "example.com/fork", "v0.1.0", "<nil>"},
		{"v0.23.0", "example.com/fork", "v1.0.0", "uses controller-runtime v0.23.0"},
	} {
		err := checkVersion(&packages.Module{Version: test.required, Replace: &packages.Module{Path: test.path, Version: test.version}})
		if !strings.Contains(fmt.Sprint(err), test.says) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
