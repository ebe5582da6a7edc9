.PHONY: test-adoption
test-adoption: bin/tools/kubebuilder bin/tools/controller-gen ## Adopt a kubebuilder scaffold and an operator with a Pod controller, and run them
	go test -C test -count=1 -timeout 30m -v ./adoption -run '^TestAdopted(Kubebuilder|OperatorWith)' -scaffold-tools "$(CURDIR)/bin/tools"

bin/tools/kubebuilder: test/adoption/kubebuilder/go.mod
	go build -C test/adoption/kubebuilder -o "$(CURDIR)/$@" sigs.k8s.io/kubebuilder/v4
	@touch $@

# go.mod asks for the oldest controller-runtime that can work, and "make test" tests that one.
.PHONY: test-newest
test-newest: ## Run the library's tests on the newest controller-runtime
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && set -x && \
	cp test/go.mod test/go.sum "$$scratch" && \
	go get -C test -modfile="$$scratch/go.mod" sigs.k8s.io/controller-runtime@latest && \
	go test -C test -modfile="$$scratch/go.mod" -mod=mod -count=1 -vet=off -timeout 20m -parallel 8 \
		envshard.dev/envshard/controller/... envshard.dev/envshard/internal/courier/... ./ownership ./adoption
