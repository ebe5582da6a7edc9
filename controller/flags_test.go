package controller

import (
	"flag"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/member"
)

// onLaptop clears the variables of whoever runs the test, and sets these.
func onLaptop(t *testing.T, variables ...string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "ENVSHARD_") || name == "KUBERNETES_SERVICE_HOST" {
			t.Setenv(name, "")
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// typed resolves a command line, on which a word that is no flag sets a variable.
func typed(t *testing.T, words ...string) (Options, member.Config, error) {
	isFlag := func(word string) bool { return strings.HasPrefix(word, "-") }
	onLaptop(t, slices.DeleteFunc(slices.Clone(words), isFlag)...)
	options := Options{Operator: "guestbook", LeaseNamespace: "system"}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	options.BindFlags(flags)
	if err := flags.Parse(slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !isFlag(word) })); err != nil {
		return options, member.Config{}, err
	}
	config, err := options.resolve()
	return options, config, err
}

func TestEverySettingAsPeopleTypeIt(t *testing.T) {
	settings := map[string]string{
		"environment": "jane", "default-environment": "live", "lease-namespace": "leases", "lease-duration": "1m30s",
		"drain-timeout": "2s", "orphan-grace": "1h", "give-up-after": "10m", "cache": "partitioned",
	}
	for habit, spell := range map[string]func(string) string{
		"clean":      strings.Clone,
		"upper case": strings.ToUpper,
		"spaces":     func(text string) string { return " \t" + text + "\u00a0 " },
		"CR":         func(text string) string { return text + "\r" },
		"CRLF":       func(text string) string { return text + "\r\n" },
	} {
		var flags, variables []string
		for name, value := range settings {
			flags, variables = append(flags, "--"+name+"="+spell(value)), append(variables, variableFor(name)+"="+spell(value))
		}
		for way, words := range map[string][]string{"flags": flags, "variables": variables} {
			t.Run(habit+" in "+way, func(t *testing.T) {
				o, c, err := typed(t, words...)
				if err != nil {
					t.Fatal(err)
				}
				if c.Environment != "jane" || c.Profile.DefaultEnvironment != "live" || c.LeaseNamespace != "leases" ||
					c.LeaseDuration != 90*time.Second || c.DrainTimeout != 2*time.Second || c.Profile.OrphanGraceSeconds != 3600 ||
					o.GiveUpAfter != 10*time.Minute || o.Cache != PartitionedCache {
					t.Errorf("%q gives %+v and %+v", words, o, c)
				}
			})
		}
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	for word, want := range map[string]string{
		"--environment=Jane.Doe":           `--environment or ENVSHARD_ENVIRONMENT: "Jane.Doe" is not a valid name: use 1 to 63 letters, digits and inner hyphens, as in "jane-doe"`,
		`--environment=CORP\jane`:          `"CORP\\jane" is not a valid name`,
		"--environment=jane_doe":           `"jane_doe" is not a valid name`,
		"--environment=laptop,prod":        `"laptop,prod" is not a valid name`,
		"--environment= ":                  "must name its environment: set --environment or ENVSHARD_ENVIRONMENT",
		`ENVSHARD_ENVIRONMENT="laptop"`:    `ENVSHARD_ENVIRONMENT: "\"laptop\"" is not a valid name`,
		"ENVSHARD_ENVIRONMENT=\ufeffjane":  `"\ufeffjane" is not a valid name`,
		"ENVSHARD_ENVIRONMENT=\r":          "must name its environment",
		"--default-environment=prod.eu":    `--default-environment or ENVSHARD_DEFAULT_ENVIRONMENT: "prod.eu"`,
		"--lease-namespace=":               "--lease-namespace or ENVSHARD_LEASE_NAMESPACE is required",
		"--lease-duration=10":              "with its unit, such as 10s",
		"--lease-duration=0":               "above zero",
		"--lease-duration=500ms":           "ENVSHARD_LEASE_DURATION is 500ms: it must be from 1s",
		"ENVSHARD_LEASE_DURATION=10 s":     `"10 s" for ENVSHARD_LEASE_DURATION: give a duration with its unit`,
		"ENVSHARD_GIVE_UP_AFTER=-1m":       `"-1m" for ENVSHARD_GIVE_UP_AFTER`,
		"ENVSHARD_CACHE=sharded":           `"sharded" for ENVSHARD_CACHE: give full or partitioned`,
		"--former-finalizer=Example.com/x": `ENVSHARD_FORMER_FINALIZER: "Example.com/x" is not a valid key`,
	} {
		t.Run(word, func(t *testing.T) {
			if _, _, err := typed(t, "ENVSHARD_ENVIRONMENT=laptop", word); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %s", err, want)
			}
		})
	}
}

func TestAFlagWinsOverItsVariable(t *testing.T) {
	o, c, err := typed(t, "ENVSHARD_ENVIRONMENT=prod", "ENVSHARD_CACHE=nonsense", "ENVSHARD_LEASE_NAMESPACE=",
		"--environment=laptop", "--cache=partitioned")
	if err != nil || c.Environment != "laptop" || o.Cache != PartitionedCache || c.LeaseNamespace != "system" {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestFormerFinalizersAddUpAndKeepTheirCase(t *testing.T) {
	_, c, err := typed(t, "ENVSHARD_FORMER_FINALIZER=a.io/One , a.io/two,\r\n", "--environment=laptop",
		"--former-finalizer=a.io/two", "--former-finalizer=legacy", "--former-finalizer=guestbook.envshard.dev/finalizer")
	if got, want := c.Profile.Keys.FormerFinalizers, []string{"a.io/One", "a.io/two", "legacy"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
}

func TestAnOperatorKeepsAFlagOfTheSameName(t *testing.T) {
	onLaptop(t, "ENVSHARD_ENVIRONMENT=laptop")
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	own := flags.String("environment", "", "")
	var options Options
	options.BindFlags(flags)
	if err := flags.Parse([]string{"--environment=staging"}); err != nil || *own != "staging" || options.Environment != "laptop" {
		t.Errorf("the operator got %q and the library %q (%v)", *own, options.Environment, err)
	}
}

func TestHelpShowsDefaultsAndVariables(t *testing.T) {
	onLaptop(t, "ENVSHARD_LEASE_DURATION=1m")
	var help strings.Builder
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(&help)
	new(Options).BindFlags(flags)
	flags.PrintDefaults()
	for _, want := range []string{"-lease-duration duration", "($ENVSHARD_LEASE_DURATION) (default 10s)", "($ENVSHARD_FORMER_FINALIZER)\n"} {
		if !strings.Contains(help.String(), want) {
			t.Errorf("the help lacks %q:\n%s", want, &help)
		}
	}
}
