package v1alpha1_test

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

func Example() {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		panic(err)
	}
	var token v1alpha1.Token
	err := runtime.DecodeInto(serializer.NewCodecFactory(scheme).UniversalDeserializer(), []byte(`
apiVersion: courier.envshard.dev/v1alpha1
kind: Token
metadata: {name: ci}
spec:
  serviceAccount: {name: builder, audiences: [vault]}
`), &token)
	fmt.Println(token.Name, token.Spec.ServiceAccount.Audiences, err)
	// Output: ci [vault] <nil>
}
