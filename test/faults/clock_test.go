package faults

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

func TestInstancesAgreeWhoIsAliveWhateverTheirClocksSay(t *testing.T) {
	f := slow(t)
	defer f.judge()
	skewed := buildSkewed(t)
	offsets := []time.Duration{5 * time.Minute, -5 * time.Minute, 0}
	for _, offset := range offsets {
		// A process reads its offset from its own file name.
		f.program = filepath.Join(t.TempDir(), offset.String())
		harness.Must(t, os.Symlink(skewed, f.program))
		f.join("prod")
	}
	f.populate("")
	f.settle()
	for i, r := range f.replicas {
		l := r.lease()
		harness.Must(t, f.cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(l), l))
		if got := time.Until(l.Spec.RenewTime.Time); (got - offsets[i]).Abs() > time.Minute {
			t.Fatalf("the clock of %s is off by %s, want %s", r.name, got, offsets[i])
		}
	}

	// The leader is ahead, so by their timestamps the others died long ago.
	unchanged := f.keepIdentities()
	f.silently(func() { time.Sleep(3 * f.lease) })
	unchanged()

	// And by its timestamp it has minutes left to live.
	leader := f.replicas[0]
	f.expectTakeover(leader, leader.objects(), leader.kill)
	f.settle()
}

// buildSkewed builds the operator with an offset on every reading of the clock
// in the packages that decide who owns what. An overlay on package time would
// be shorter, and would recompile all of Kubernetes.
func buildSkewed(t *testing.T) string {
	readings := regexp.MustCompile(`\b(time|metav1)\.(NowMicro|Now|Since|Until)\b`)
	contents := map[string]string{}
	for _, name := range []string{"lease", "internal/protocol/fence", "internal/protocol/member", "controller/internal/shardmanager"} {
		dir := harness.Root(t, name)
		contents[filepath.Join(dir, "skew.go")] = "package " + filepath.Base(name) + skewSource
		for _, path := range harness.Glob(t, name+"/*.go") {
			source := harness.ReadFile(t, path)
			if strings.HasSuffix(path, "_test.go") || !readings.MatchString(source) {
				continue
			}
			contents[path] = readings.ReplaceAllString(source, "skewed_${1}_$2")
			for _, match := range readings.FindAllStringSubmatch(source, -1) {
				contents[path] += "\nvar _ " + match[1] + ".Time\n" // Keeps the import in use.
			}
		}
	}
	return buildWith(t, contents)
}

const skewSource = `

import (
	"os"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var skew, _ = time.ParseDuration(filepath.Base(os.Args[0]))

func skewed_time_Now() time.Time                  { return time.Now().Add(skew) }
func skewed_time_Since(t time.Time) time.Duration { return skewed_time_Now().Sub(t) }
func skewed_time_Until(t time.Time) time.Duration { return t.Sub(skewed_time_Now()) }
func skewed_metav1_Now() metav1.Time              { return metav1.NewTime(skewed_time_Now()) }
func skewed_metav1_NowMicro() metav1.MicroTime    { return metav1.NewMicroTime(skewed_time_Now()) }
`
