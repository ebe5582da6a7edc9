.PHONY: test-cli-full
test-cli-full: ## Run the CLI's slow tests: 10,000 objects, a breakpoint of four minutes, and timed returns
	go test -C test -count=1 -timeout 30m -v ./cli -full-size -run 'ManyObjects|Breakpoint|Killing|ClosedLid|Unreachable|ListsProblems|Compaction'
