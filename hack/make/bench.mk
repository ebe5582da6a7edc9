SIZE ?= full

.PHONY: bench
bench: bin/etcd-current/etcd ## Measure against leader election, into out/bench/SIZE (SIZE=full|quick, ROWS=sigterm,cpu,...)
	go test -C test ./bench -count=1 -vet=off -v -timeout 0 -run TestBench \
		-size $(SIZE) -rows '$(ROWS)' -out "$(CURDIR)/out/bench/$(SIZE)" -etcd "$(CURDIR)/$<" $(BENCHFLAGS)

.PHONY: bench-pods
bench-pods: bin/tools/image ## Measure crashes in real pods on a private node, into out/bench/pods (ROWS=kill,frozen,poison)
	go mod download && go mod download -C test
	go test -C test $(pods-on-node) ./bench -count=1 -vet=off -v -timeout 0 -run TestInPods \
		-node -size $(SIZE) -rows '$(ROWS)' -out "$(CURDIR)/out/bench/pods" $(BENCHFLAGS)
