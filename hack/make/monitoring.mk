.PHONY: dashboard
dashboard: ## Regenerate deploy/monitoring/dashboard.json
	json="$$(go run -C hack/dashboard .)" && printf '%s\n' "$$json" > deploy/monitoring/dashboard.json

.PHONY: test-monitoring
test-monitoring: bin/tools/collector bin/tools/promtool ## Test the dashboard, alerts and Collector configuration with a real Prometheus and Collector
	go run -C hack/dashboard . | diff - deploy/monitoring/dashboard.json
	bin/tools/promtool check rules deploy/monitoring/rules.yaml
	bin/tools/promtool test rules test/telemetry/testdata/alerts.yaml
	go test -C test -count=1 -timeout 20m -tags monitoring -run Monitoring ./telemetry

bin/tools/collector: test/telemetry/collector/go.mod test/telemetry/collector/components.yaml
	go tool -C test/telemetry/collector builder --config components.yaml
	@mkdir -p $(@D)
	cp bin/collector/collector $@

# conda-forge's prometheus has no promtool. Debian's is unpacked here, not installed.
bin/tools/promtool:
	@mkdir -p $(@D)
	@if path="$$(command -v promtool)"; then ln -sf "$$path" $@; \
	elif dir="$$(mktemp -d)" && trap 'rm -rf "$$dir"' EXIT && (cd "$$dir" && apt-get download prometheus && dpkg -x ./*.deb .) 2>/dev/null; \
	then cp "$$dir/usr/bin/promtool" $@; \
	else echo "Cannot find promtool. It comes with Prometheus (https://prometheus.io/download/): put it on PATH." >&2; exit 1; fi
