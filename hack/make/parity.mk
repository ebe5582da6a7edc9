.PHONY: parity
parity: ## Run one operator with real operators' habits under leader election and under envshard
	go test -C test ./parity -count=1 -vet=off -timeout 30m -parallel 12 -all $(PARITYFLAGS)
