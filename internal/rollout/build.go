package rollout

import "strings"

// BuildOf names the build that a percentage can belong to. binary is ARCHITECTURE-HASH,
// or empty for an instance that does not say. The name is never empty.
func BuildOf(binary, version string) string { return binary + "/" + version }

// sameBuild reports whether two names stand for one build. Another binary is another build,
// whatever its version. But one image has a binary for each architecture, and a canary's pods
// may land on any node, so between architectures the version decides.
func sameBuild(a, b string) bool {
	binaryA, versionA, _ := strings.Cut(a, "/")
	binaryB, versionB, _ := strings.Cut(b, "/")
	architectureA, _, knownA := strings.Cut(binaryA, "-")
	architectureB, _, knownB := strings.Cut(binaryB, "-")
	return a == b || (knownA && knownB && architectureA != architectureB && versionA == versionB)
}
