// Command pause waits until it is told to end. The private node runs it as each
// pod's sandbox, because it cannot pull the usual image.
package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	end := make(chan os.Signal, 1)
	signal.Notify(end, syscall.SIGTERM, os.Interrupt)
	<-end
}
