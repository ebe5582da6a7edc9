package command

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

func (a *app) versionCommand() *cobra.Command {
	var output terminal.Format
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print envshard's version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version   string `json:"version"`
				GoVersion string `json:"goVersion"`
				Platform  string `json:"platform"`
			}{a.version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			if output.Structured() {
				return terminal.Encode(a.term, output, v)
			}
			a.term.Printf(terminal.Plain, "envshard %s (%s, %s)", v.Version, v.GoVersion, v.Platform)
			return nil
		},
	}
	outputFlag(cmd, &output, terminal.JSON, terminal.YAML)
	return cmd
}

// buildVersion prefers the linker's word to what the go command recorded.
func buildVersion(linked string) string {
	if linked != "" {
		return linked
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
