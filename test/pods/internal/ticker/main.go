// Command ticker prints its arguments and whether it finds CA certificates,
// and then a dot every 50 ms. The tests of the helpers run it in pods.
package main

import (
	"crypto/x509"
	"fmt"
	"os"
	"time"
)

func main() {
	roots, err := x509.SystemCertPool()
	fmt.Println(os.Args[1:], "user", os.Getuid(), "has roots:", err == nil && !roots.Equal(x509.NewCertPool()))
	for range time.Tick(50 * time.Millisecond) {
		fmt.Println(".")
	}
}
