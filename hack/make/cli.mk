.PHONY: test-cli-full
test-cli-full: ## Run the CLI's slow and timed tests: up to 20,000 objects, 20 rollouts, a breakpoint of four minutes
	go test -C test -count=1 -timeout 60m -v ./cli -full-size -run 'ManyObjects|Breakpoint|Killing|ClosedLid|Unreachable|ListsProblems|Compaction|StuckReplica|SlowWebhook|AreNamedWith|HangingReconcile|WaitsInSilence|ManyFailing'
