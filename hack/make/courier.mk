.PHONY: test-courier-full
test-courier-full: ## Run courier's end-to-end tests at full size (1,000 Tokens and Exports)
	go test -C test -count=1 -timeout 30m -v ./courier -full-size
