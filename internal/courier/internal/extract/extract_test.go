package extract

import (
	"errors"
	"strings"
	"testing"
)

func service() map[string]any {
	return map[string]any{
		"metadata": map[string]any{"labels": map[string]any{"a.b/c": "3", "x": "1", "y": "2", "z": "4"}},
		"spec": map[string]any{
			"clusterIP": "10.0.0.7",
			"ports":     []any{map[string]any{"name": "sql", "port": int64(5432)}, map[string]any{"name": "metrics", "port": int64(9187)}},
		},
	}
}

func TestValues(t *testing.T) {
	for expression, want := range map[string]string{
		"{.spec.clusterIP}":                           "10.0.0.7",
		".spec.clusterIP":                             "10.0.0.7",
		" spec.clusterIP\n":                           "10.0.0.7",
		"{spec.clusterIP}":                            "10.0.0.7",
		"$.spec.clusterIP":                            "10.0.0.7",
		`.metadata.labels.a\.b/c`:                     "3",
		`.spec.ports[?(@.name=="metrics")].port`:      "9187",
		".spec.ports[*].name":                         "sql metrics",
		".spec.ports[0]":                              `{"name":"sql","port":5432}`,
		"pg://{.spec.clusterIP}:{..ports[0].port}/":   "pg://10.0.0.7:5432/",
		"{range .spec.ports[*]}{.name}={.port},{end}": "sql=5432,metrics=9187,",
		"{.metadata.labels.*} {.spec.ports[*].name}":  "1 2 3 4 sql metrics",
	} {
		for range 20 { // maps are walked in another order each time
			if got, err := Values(map[string]string{"K": expression}, service()); err != nil || got["K"] != want {
				t.Fatalf("%q: got %q, %v, want %q", expression, got["K"], err, want)
			}
		}
	}
}

func TestFailuresQuoteNoValue(t *testing.T) {
	for expression, want := range map[string]error{
		"":                                   ErrInvalid,
		"{}":                                 ErrInvalid,
		"{.spec":                             ErrInvalid,
		".spec.ports[":                       ErrInvalid,
		"{spec.clusterIP}:{spec.port}":       ErrInvalid,
		"{range .spec.ports[*]}{.name}":      ErrInvalid,
		"{range .metadata.labels.*}{@}{end}": ErrInvalid,
		"{end}{range .spec.ports[*]}":        ErrInvalid,
		"{range}{.spec.ports[0:0][?(end)]}":  ErrInvalid,
		"..spec..port":                       ErrInvalid,
		".spec.ports[0,0,0,0,0][0,0,0,0,0][0,0,0,0,0]": ErrInvalid,
		strings.Repeat(".a", 600):                      ErrInvalid,
		".spec.absent":                                 ErrNoMatch,
		".spec.ports[7]":                               ErrNoMatch,
		`.spec.ports[?(@.name=="no")].port`:            ErrNoMatch,
		`.spec.clusterIP[?(@.x)]`:                      ErrNoMatch,
	} {
		_, err := Values(map[string]string{"K": expression}, service())
		if !errors.Is(err, want) || !strings.Contains(err.Error(), `"K"`) || strings.Contains(err.Error(), "10.0.0.7") {
			t.Errorf("%q: got %v, want %v", expression, err, want)
		}
	}
}

func TestTheLimitIsOnAllValuesTogether(t *testing.T) {
	object := map[string]any{"half": strings.Repeat("x", 512<<10)}
	if _, err := Values(map[string]string{"A": "half", "B": "half"}, object); err != nil {
		t.Error(err)
	}
	if _, err := Values(map[string]string{"A": "half", "B": "{.half}!"}, object); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestAnExpressionCannotMultiplyALargeSource(t *testing.T) {
	object := map[string]any{"data": map[string]any{"v": strings.Repeat("x", 1000<<10)}}
	if _, err := Values(map[string]string{"K": ".data.*"}, object); err != nil {
		t.Error(err)
	}
	for _, expression := range []string{strings.Repeat("{.data.v.*}", 90), ".data['v','v','v'].*"} {
		if _, err := Values(map[string]string{"K": expression}, object); !errors.Is(err, ErrInvalid) {
			t.Errorf("%.30s: got %v", expression, err)
		}
	}
}
