SEED ?= 1
HISTORIES ?= 100000
FUZZTIME ?= 30s

sim-test = go test ./controller/internal/sim -count=1 -vet=off -v -timeout 0

.PHONY: sim
sim: ## Simulate HISTORIES histories of faults, from SEED (default 100000, from 1)
	$(sim-test) -run 'TestHistories|TestScripts' -sim.timings 8 -sim.seed $(SEED) -sim.histories $(HISTORIES)

.PHONY: sim-mutants
sim-mutants: ## Remove safeguards one at a time, and expect the simulation to notice
	$(sim-test) -run Safeguard -sim.mutants

# Each soak tries seeds that no other has.
.PHONY: soak-simulation
soak-simulation:
	$(sim-test) -run TestHistories -sim.seed $$(date +%s)000 -sim.duration $(DURATION)

# "make test" runs only their seeds. Go fuzzes one target at a time.
.PHONY: fuzz
fuzz: ## Run each fuzz target for FUZZTIME (default 30s)
	@git grep -o '^func Fuzz[A-Za-z0-9_]*' -- '*_test.go' | while IFS=': ' read -r file _ target; do \
		(set -x; go test -C "$${file%/*}" -vet=off -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME)) || exit; \
	done
