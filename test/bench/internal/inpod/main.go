// Inpod is the benchmarks' operator as a program of its own, for an image.
package main

import (
	"fmt"
	"os"
	"strings"

	"envshard.dev/envshard/test/bench/internal/replica"
)

func main() {
	if err := replica.Run(strings.Join(os.Args[1:], " ")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
