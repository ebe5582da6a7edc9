ui-test = go test -C test -count=1 -vet=off -v -timeout 30m

.PHONY: picture
picture: ## Play the demo in the page, and take the README's picture from it
	$(ui-test) ./install -run TestTheDemoPlaysInThePage -picture "$(CURDIR)/docs/overview.png"

.PHONY: screenshots
screenshots: ## Take a picture of every screen of the page, light, dark and narrow, into out/screenshots
	mkdir -p out/screenshots
	$(ui-test) ./cli -run TestThePage -screenshots "$(CURDIR)/out/screenshots"

.PHONY: bench-ui
bench-ui: ## Measure the page with 20,000 objects and 20 replicas (Linux)
	$(ui-test) ./cli -run TestBenchThePage -full-size
