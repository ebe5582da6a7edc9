package harness

// BuildFlags are those of [Cluster.Build], for a test that runs "go build" itself.
// With them it uses the same compiled packages.
func BuildFlags() []string {
	flags := []string{"-ldflags=-s -w", "-buildvcs=false"}
	if raceDetector() {
		flags = append(flags, "-race")
	}
	return flags
}
