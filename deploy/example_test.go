package deploy_test

import (
	"fmt"
	"io/fs"

	"envshard.dev/envshard/deploy"
)

func ExampleCRDs() {
	fmt.Println(fs.Glob(deploy.CRDs(), "*.yaml"))
	// Output: [courier.envshard.dev_exports.yaml courier.envshard.dev_tokens.yaml] <nil>
}
