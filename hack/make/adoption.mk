.PHONY: test-adoption
test-adoption: bin/tools/kubebuilder bin/tools/controller-gen ## Scaffold an operator with kubebuilder, put it under envshard, and run it
	go test -C test -count=1 -timeout 30m -v ./adoption -run Kubebuilder -scaffold-tools "$(CURDIR)/bin/tools"

bin/tools/kubebuilder: test/adoption/kubebuilder/go.mod
	go build -C test/adoption/kubebuilder -o "$(CURDIR)/$@" sigs.k8s.io/kubebuilder/v4
	@touch $@
