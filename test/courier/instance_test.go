package courier

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"

	"envshard.dev/envshard/test/internal/harness"
)

// An instance is one courier process. Its user has its environment's name.
type instance struct {
	*harness.Process
	environment, metricsAddress string
}

func newEnvironment() string { return "env-" + rand.String(6) }

// start runs courier until it is ready. An argument OTEL_X=y or GORACE=y goes
// into its environment.
func start(t *testing.T, environment string, args ...string) *instance {
	t.Helper()
	metrics := harness.FreeAddress(t)
	probes := harness.FreeAddress(t)
	cmd := cluster.Command(t, cluster.As(t, environment, "couriers"), cluster.Build(t, harness.Courier),
		"--environment="+environment, "--metrics-bind-address="+metrics, "--metrics-secure=false", "--health-probe-bind-address="+probes,
		"--lease-duration=60s", // so that a loaded machine does not look like a crash
	)
	for _, arg := range args {
		if strings.HasPrefix(arg, "OTEL_") || strings.HasPrefix(arg, "GORACE=") {
			cmd.Env = append(cmd.Env, arg)
		} else {
			cmd.Args = append(cmd.Args, arg)
		}
	}
	i := &instance{harness.Spawn(t, environment, cmd), environment, metrics}
	harness.Eventually(t, "courier to be ready", func() error {
		harness.Must(t, i.Died())
		_, err := httpGet(http.DefaultClient, "http://"+probes+"/readyz")
		return err
	})
	return i
}

func httpGet(c *http.Client, url string) (string, error) {
	response, err := c.Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

func (i *instance) scrape(t *testing.T) string {
	t.Helper()
	text, err := httpGet(http.DefaultClient, "http://"+i.metricsAddress+"/metrics")
	harness.Must(t, err)
	return text
}

func (i *instance) metric(t *testing.T, name string, labels ...string) int {
	t.Helper()
	return sum(t, i.scrape(t), name, labels...)
}

// sum adds up the series of a metric that have all the labels, given as key="value".
func sum(t *testing.T, metrics, name string, labels ...string) int {
	t.Helper()
	var total float64
series:
	for line := range strings.Lines(metrics) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		for _, label := range labels {
			if !strings.Contains(line, label) {
				continue series
			}
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
		harness.Must(t, err)
		total += value
	}
	return int(total)
}

func (i *instance) awaitMetric(t *testing.T, want int, name string, labels ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(name, labels), func() error { return is(i.metric(t, name, labels...), want) })
}

// awaitEmpty waits until the instance keeps nothing for any object, and has no
// more goroutines than it had at first. A few come and go with each scrape.
func (i *instance) awaitEmpty(t *testing.T, goroutines int) {
	t.Helper()
	for _, name := range []string{"envshard_token_cache_entries", "envshard_informer_pool_watches", "envshard_informer_pool_informers"} {
		i.awaitMetric(t, 0, name)
	}
	harness.Eventually(t, "the goroutines to end", func() error {
		if now := i.metric(t, "go_goroutines"); now > goroutines+5 {
			return fmt.Errorf("%d run, and %d did at first", now, goroutines)
		}
		return nil
	})
}

func is[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}

// settledGoroutines counts them once both controllers have started their workers.
func (i *instance) settledGoroutines(t *testing.T) int {
	t.Helper()
	harness.Eventually(t, "the workers to start", func() error { return is(strings.Count(i.Logs(), "Starting workers") >= 2, true) })
	return i.metric(t, "go_goroutines")
}
