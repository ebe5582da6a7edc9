# Needs Go, git and GNU Make 3.81. Other programs are found or installed on first use.
SHELL := bash
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:

# The tag of this commit if it has one, else its hash.
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS = -s -w -X main.version=$(VERSION)

# Most tests wait on an API server, so more of them run at once than there are cores.
TESTFLAGS ?= -race -parallel 8

# Tools that read compiled packages use those of "make test", which halves a first run's compiling.
AS_TESTS = GOFLAGS="$$(go env GOFLAGS) $(filter -race,$(TESTFLAGS))"

# $(call tool,helm) in a recipe is the path of helm. If helm can be neither found
# nor installed, the reason is printed and the recipe fails.
tool = "$$(go run envshard.dev/envshard/internal/sandbox/tool/find $(1) || echo false)"

# Every module that has packages: the others only pin the version of a tool.
MODULES = $(shell find . -name go.mod -not -path '*/testdata/*' -not -path './bin/*' -not -path './out/*' | sort | \
	while read -r file; do [ -z "$$(go list -C "$${file%/*}" -e ./... 2>/dev/null)" ] || echo "$${file%/*}"; done)

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z][-a-z0-9]*:.*## / { printf "  %-20s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: demo
demo: build ## Watch three replicas and a laptop share objects, on a private API server
	@bin/envshard demo

.PHONY: build
build: ## Build bin/courier and bin/envshard
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/courier ./cmd/envshard

# The cache cannot see what a test's child processes depend on, hence -count. Vetting is lint's job.
.PHONY: test
test: ## Run the unit and end-to-end tests, with the race detector
	@go run ./internal/sandbox/tool/find etcd kube-apiserver >/dev/null
	@status=0; for module in . ./test; do \
		(set -x; go test -C $$module -count=1 -vet=off -timeout 20m $(TESTFLAGS) ./...) || status=1; \
	done; exit $$status

.PHONY: clean
clean: ## Remove bin, dist and out
	rm -rf bin dist out

bin/tools/controller-gen bin/tools/apidiff: hack/tools/go.mod
	go build -C hack/tools -o "$(CURDIR)/$@" $$(go list -C hack/tools tool | grep '/$(@F)$$')
	@touch $@

include hack/make/*.mk
