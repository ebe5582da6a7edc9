.PHONY: test-cli-full
test-cli-full: ## Run the CLI's slow and timed tests: up to 20,000 objects, 20 rollouts, a breakpoint of four minutes
	go test -C test -count=1 -timeout 60m -v ./cli -full-size -run 'ManyObjects|Breakpoint|Killing|ClosedLid|Unreachable|ListsProblems|Compaction|StuckReplica|SlowWebhook|AreNamedWith|HangingReconcile|WaitsInSilence|ManyFailing|BadCanary|MoreTabs'

.PHONY: bench-cli
bench-cli: ## Measure each command on 500 objects and on 5,000, or on OBJECTS and a tenth of them (Linux)
	go test -C test -count=1 -timeout 0 -v ./cli -full-size -run TestBenchTenTimesTheObjects $(if $(OBJECTS),-objects $(OBJECTS))
