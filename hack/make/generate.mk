API_TYPES := internal/courier/api/v1alpha1
CHART := deploy/helm/courier

# Where generated files go: lint-generated makes it a scratch directory.
GENERATED ?= .

.PHONY: generate
generate: bin/tools/controller-gen ## Generate the DeepCopy methods of courier's kinds
	bin/tools/controller-gen object paths=./$(API_TYPES) output:dir="$(GENERATED)/$(API_TYPES)"

# A chart can read only the files inside it, so it gets copies.
.PHONY: manifests
manifests: bin/tools/controller-gen ## Generate the CRDs, the chart's copies of shared files, and the kustomize base
	bin/tools/controller-gen crd paths=./$(API_TYPES) output:dir="$(GENERATED)/deploy/crds"
	@mkdir -p "$(GENERATED)/$(CHART)/files/crds" "$(GENERATED)/deploy/kustomize"
	cp "$(GENERATED)"/deploy/crds/*.yaml "$(GENERATED)/$(CHART)/files/crds"
	cp deploy/monitoring/{dashboard.json,rules.yaml} "$(GENERATED)/$(CHART)/files"
	hack/render-base.sh $(call tool,helm) $(CHART) >"$(GENERATED)/deploy/kustomize/courier.yaml"

.PHONY: lint-generated
lint-generated:
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(MAKE) --silent generate manifests GENERATED="$$scratch" && \
	for file in $$(cd "$$scratch" && find . -type f); do \
		diff -u $$file "$$scratch/$$file" || { echo "$$file is out of date. Run \"make generate manifests\"."; exit 1; }; \
	done
