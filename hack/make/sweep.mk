# The cells mostly wait, so many run at once.
.PHONY: sweep
sweep: ## Measure the objects served under request delay and watch lag, beside leader election (10 minutes)
	go test -C test ./parity -count=1 -vet=off -v -timeout 0 -parallel 24 -run TestSweep -sweep | grep -v '^=== \|--- PASS'; exit $${PIPESTATUS[0]}
