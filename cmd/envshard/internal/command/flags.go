package command

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// A choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value   *T
	allowed []string
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return "string" }

func (c choice[T]) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("use one of %s", strings.Join(c.allowed, ", "))
	}
	*c.value = T(text)
	return nil
}

func choiceFlag[T ~string](cmd *cobra.Command, value *T, name, shorthand, usage string, allowed ...T) {
	c := choice[T]{value: value}
	for _, word := range allowed {
		c.allowed = append(c.allowed, string(word))
	}
	cmd.Flags().VarP(c, name, shorthand, usage+" One of: "+strings.Join(c.allowed, ", ")+".")
	completeFlag(cmd, name, cobra.FixedCompletions(c.allowed, cobra.ShellCompDirectiveNoFileComp))
}

// A duration is a flag that forgives spaces and capitals, and words its own error.
type duration struct {
	value *time.Duration
	least time.Duration
}

func (d duration) Type() string { return "duration" }

func (d duration) String() string {
	if *d.value == 0 {
		return "" // Help then names no default.
	}
	return terminal.Duration(*d.value)
}

func (d duration) Set(text string) error {
	value, err := parseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	switch {
	case err != nil:
		return errors.New("give a number and a unit of s, m, h or d, as in 30s or 2h")
	case value < d.least:
		return fmt.Errorf("give at least %s", d.least)
	}
	*d.value = value
	return nil
}

// parseDuration also takes days, as in 1d or 2d12h, since that is how kubectl prints an age.
func parseDuration(text string) (time.Duration, error) {
	days, rest, found := strings.Cut(text, "d")
	if !found {
		return time.ParseDuration(text)
	}
	count, err := strconv.ParseFloat(days, 64)
	if err != nil || strings.ContainsAny(rest, "+-") {
		return 0, errors.New("it is not a number of days")
	}
	return time.ParseDuration(strconv.FormatFloat(24*count, 'f', -1, 64) + "h" + rest)
}

// durationFlag adds a flag whose default is what value has now.
func durationFlag(cmd *cobra.Command, value *time.Duration, name string, least time.Duration, usage string) {
	cmd.Flags().Var(duration{value, least}, name, usage)
	completeFlag(cmd, name, cobra.NoFileCompletions)
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails only for a flag that is not there.
}

func outputFlag(cmd *cobra.Command, output *terminal.Format, allowed ...terminal.Format) {
	choiceFlag(cmd, output, "output", "o", "Output format.", allowed...)
}

func selectionFlags(cmd *cobra.Command, s *target.Selection) {
	cmd.Flags().StringVarP(&s.Selector, "selector", "l", "", "Choose objects by label, as in app=billing. Without a TYPE, of every kind that the operator has.")
	cmd.Flags().BoolVar(&s.All, "all", false, "Choose every object in the namespace. Without a TYPE, of every kind that the operator has.")
	usage := "With --selector or --all, look in every namespace."
	if s.WholeTypes {
		usage = "With --selector or a TYPE alone, look in every namespace."
	}
	cmd.Flags().BoolVarP(&s.AllNamespaces, "all-namespaces", "A", false, usage)
}

func alsoReadFlag(cmd *cobra.Command, namespaces *[]string) {
	cmd.Flags().StringSliceVar(namespaces, "also-read", nil, "Namespaces that the build's cache needs besides those of the objects, or '*' for all.")
}

func cleanAlsoRead(namespaces []string) error {
	for i, text := range namespaces {
		if namespaces[i] = strings.TrimSpace(text); namespaces[i] != target.EveryNamespace {
			if err := cleanName("--also-read", &namespaces[i], namespaces[i]); err != nil {
				return err
			}
		}
	}
	return nil
}
