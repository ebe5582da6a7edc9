SIZE ?= full

.PHONY: bench
bench: bin/etcd-current/etcd ## Measure against leader election, into out/bench/SIZE (SIZE=full|quick, ROWS=sigterm,cpu,...)
	go test -C test ./bench -count=1 -vet=off -v -timeout 0 -run TestBench \
		-size $(SIZE) -rows '$(ROWS)' -out "$(CURDIR)/out/bench/$(SIZE)" -etcd "$(CURDIR)/$<" $(BENCHFLAGS)
