ARCHITECTURES ?= amd64,arm64

.PHONY: image
image: bin/tools/image ## Build courier's image into dist/courier-image.tar. PUSH=REGISTRY/courier also pushes it.
	bin/tools/image -ldflags '$(LDFLAGS)' -arch '$(ARCHITECTURES)' -archive "$(DIST)/courier-image.tar" \
		-name '$(or $(strip $(PUSH)),courier):$(VERSION)' $(if $(PUSH),-push) ./cmd/courier

bin/tools/image: hack/image/go.mod $(filter-out %_test.go,$(wildcard hack/image/*.go))
	go build -C hack/image -o "$(CURDIR)/$@" .
	@touch $@

.PHONY: test-image
test-image: ## Test the tool that builds images, with a registry in memory
	go test -C hack/image -count=1 .

# These act on other people's machines, so they count only on make's command line. A variable that
# happens to be in the environment must not choose a cluster or a registry.
typed = $(if $(findstring command line,$(origin $(1))),$($(1)))
PUSH := $(call typed,PUSH)
pods-cluster = $(call typed,KUBECONFIG)

NODE_DIR ?= out/node

# Unlike abspath, this leaves a path with spaces in one piece.
absolute = $(if $(filter /%,$(firstword $(1))),,$(CURDIR)/)$(1)

# go test compiles here, and runs the tests inside the node, which has no route out.
pods-on-node = -exec '"$(CURDIR)/hack/node.sh" run "$(call absolute,$(NODE_DIR))"'
pods-on-cluster = -cluster "$(call absolute,$(pods-cluster))" -push '$(or $(PUSH),$(error The cluster must pull the image from somewhere: add PUSH=REGISTRY/courier))'

.PHONY: test-pods
test-pods: bin/tools/image ## Install the chart and run its pods on a private node, or with KUBECONFIG=FILE PUSH=REGISTRY/courier
	go mod download && go mod download -C test
	go test -C test $(if $(pods-cluster),,$(pods-on-node)) ./pods -count=1 -vet=off -v -timeout 30m \
		$(if $(pods-cluster),$(pods-on-cluster),-node) $(PODFLAGS)

.PHONY: node-up
node-up: ## Start the private node and keep it, for test-pods to use (Linux, as root)
	hack/node.sh up "$(NODE_DIR)"

.PHONY: node-down
node-down: ## End the private node
	hack/node.sh down "$(NODE_DIR)"
