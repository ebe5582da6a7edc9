.PHONY: lint
lint: lint-go lint-modules lint-generated lint-api ## Check the code, the modules, the generated files and the exported API

# golangci-lint runs go vet's analyzers too. Its cache is keyed by content but holds absolute
# paths, so in another checkout, or a moved one, it replays findings that no exclusion matches.
.PHONY: lint-go
lint-go: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache$(CURDIR)
lint-go:
	@linter=$(call tool,golangci-lint); status=0; for module in $(MODULES); do \
		echo "golangci-lint run $$module/..."; \
		(cd -P $$module && $(AS_TESTS) "$$linter" run --config "$(CURDIR)/.golangci.yml" ./...) || status=1; \
	done; exit $$status

.PHONY: lint-modules
lint-modules:
	@! grep -n '^replace' go.mod || { echo 'go.mod must have no replace: "go install" refuses one.'; exit 1; }
	@for module in $(MODULES) ./hack/tools; do \
		go mod tidy -C $$module -diff || { echo "$$module/go.mod is not tidy. Run \"make tidy\"."; exit 1; }; \
	done

.PHONY: lint-api
lint-api: bin/tools/apidiff
	@$(AS_TESTS) hack/api.sh check

.PHONY: api-baseline
api-baseline: bin/tools/apidiff ## Record the exported API, which lint then holds every change to
	hack/api.sh record

.PHONY: fmt
fmt: ## Format the Go code
	$(call tool,golangci-lint) fmt --config .golangci.yml

.PHONY: tidy
tidy: ## Tidy every module
	for module in $(MODULES) ./hack/tools; do go mod tidy -C $$module || exit; done
