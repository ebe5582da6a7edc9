// Command find prints the path of each program named, and installs those that
// are missing. It is how the Makefile finds its tools.
package main

import (
	"context"
	"fmt"
	"os"

	"envshard.dev/envshard/internal/sandbox/tool"
)

func main() {
	for _, program := range os.Args[1:] {
		path, err := tool.Find(context.Background(), program, os.Stderr)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
