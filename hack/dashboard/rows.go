package main

func reconciles() row {
	return newRow("Reconciles",
		graph("Reconciles by instance", "ops", "Those that ran, in all controllers.",
			query(byInstance(named(rate(allReconciles))), instanceLegend)),
		graph("Errors by instance", "ops", "Reconciles that returned an error.",
			query(byInstance(named(rate(failedReconciles))), instanceLegend)),
		graph("Reconcile duration by instance, 99th percentile", "s", "A reconcile counts when it ends.",
			query(reconcileP99("environment, identity"), instanceLegend)),
		graph("Queue by instance", "short", "Requests that wait for a worker.",
			query(byInstance(named("workqueue_depth")), instanceLegend)),
		graph("Utilization by instance", "percentunit", "How busy the workers of its busiest controller are. envshard top names the busiest objects.",
			query(perInstance("envshard_utilization_ratio"), instanceLegend)),
		list("Instances", "The identity that logs, spans and envshard status use, beside the names that Prometheus has.",
			`count by (operator, environment, identity, pod, instance) (`+identities+`)`),
	)
}

// canary divides by what each environment has to do, since a canary has few of the objects.
func canary() row {
	const legend = "{{environment}}"
	sum := func(expr string) string { return "sum by (environment) (" + expr + ")" }
	objects := sum("envshard_objects_held{$ours}")
	return newRow("Canary beside the default",
		graph("Share of the objects", "percentunit", "A canary is an environment. Choose one operator, and both environments or All.",
			query(objects+" / scalar(sum(envshard_objects_held{$ours}))", legend)),
		graph("Reconciles that fail", "percentunit", "A canary retries a broken object sooner than the default did. envshard canary allows for that.",
			query(sum(named(rate(failedReconciles)))+" / "+sum(named(rate(allReconciles))), legend)),
		graph("Reconcile duration, 99th percentile", "s", "A reconcile counts when it ends.",
			query(reconcileP99("environment"), legend)),
		graph("Reconciles for each object", "ops", "Rises for a while when objects arrive. If it stays up, the build loops.",
			query(sum(named(rate(allReconciles)))+" / ("+objects+" > 0)", legend)),
		graph("Writes for each object", "ops", "Rises for a while when objects arrive. If it stays up, the build keeps rewriting them.",
			query(sum(rate("envshard_writes_total{$ours}"))+" / ("+objects+" > 0)", legend)),
		graph("Mean utilization", "percentunit", "Shows whether the canary has enough instances for a larger share.",
			query("avg by (environment) (envshard_utilization_ratio{$ours})", legend)),
	)
}

func ownership() row {
	return newRow("Ownership",
		graph("Objects by instance", "short", "What each instance holds.",
			query(perInstance("envshard_objects_held"), instanceLegend)),
		graph("Partitions by instance", "short", "The instances of an environment share 256.",
			query(perInstance("envshard_partitions"), instanceLegend)),
		graph("Ownership steps", "ops", "Claims, handovers, takeovers, partition moves, finalizations and repairs. Flat when nothing changes.",
			query(`sum by (operation, result) (rate(envshard_operation_duration_seconds_count{$ours}[$__rate_interval]))`, "{{operation}} {{result}}")),
		graph("Step duration, 99th percentile", "s", "A slow handover waits for a reconcile. Each dot leads to a trace.",
			query(p99("envshard_operation_duration_seconds", "operation"), "{{operation}}").Exemplar(true)),
		list("Ownerless objects", "Nobody works on these. envshard explain says more about one.",
			`max by (kind, reason, wanted) (sum by (environment, kind, reason, wanted) (envshard_objects_ownerless{$ours})) > 0`),
		list("Stuck objects", "Their deletion cannot finish.",
			`sum by (environment, kind, reason) (envshard_objects_stuck{$ours}) > 0`),
		list("Paused objects", "Paused by someone, or quarantined for crashing their owners. envshard status names them.",
			`sum by (environment, kind, reason) (envshard_objects_paused{$ours}) > 0`),
	)
}

func conflicts() row {
	return newRow("Conflicts",
		list("Write wars", "Something keeps undoing our writes. The rival is blank if it removes the field. WriteWar Events name the objects.",
			`sum by (environment, kind, field, rival) (envshard_wars_active{$ours})`),
		graph("Write wars found", "short", "Each dot leads to a trace that names the object.",
			query(`sum by (kind) (envshard_wars_found_total{$ours})`, "{{kind}}").Exemplar(true)),
		graph("Conflicts", "ops", "Each dot leads to a trace that names the object.",
			query(`sum by (kind, reason) (rate(envshard_conflicts_total{$ours}[$__rate_interval]))`, "{{kind}}: {{reason}}").Exemplar(true)),
		graph("Writes by outcome", "ops", "Every write of the operator's client.",
			query(`sum by (outcome) (rate(envshard_writes_total{$ours}[$__rate_interval]))`, "{{outcome}}").Exemplar(true)),
		graph("Writes by resource", "ops", "What the operator writes.",
			query(`sum by (verb, resource) (rate(envshard_writes_total{$ours}[$__rate_interval]))`, "{{verb}} {{resource}}")),
		graph("Write duration, 99th percentile", "s", "Each dot leads to a trace.",
			query(p99("envshard_write_duration_seconds", "verb"), "{{verb}}").Exemplar(true)),
	)
}

func leases() row {
	return newRow("Leases",
		graph("Lease margin", "s", "How long an instance may go on without another renewal. At 0 it stops.",
			query(perInstance("envshard_lease_margin_seconds"), instanceLegend)),
		graph("Renewal duration, 99th percentile", "s", "Rises before the margin falls.",
			query(p99("envshard_lease_renewal_duration_seconds", "environment"), "{{environment}}")),
		graph("Renewals", "ops", "Attempts to renew an instance's Lease.",
			query(`sum by (environment, result) (rate(envshard_lease_renewal_duration_seconds_count{$ours}[$__rate_interval]))`, "{{environment}} {{result}}")),
		list("Leaders", "Each environment has one.",
			perInstance("envshard_leader")+" > 0"),
		list("Present environments", "How many instances see each as present.",
			`sum by (operator, present) (envshard_environments{$ours})`),
		graph("Unusable Leases and claims", "short", "Malformed, or written by a newer version. Counted since each instance started.",
			query(`sum by (reason) (envshard_unusable_records_total{$ours})`, "{{reason}}")),
	)
}

func caches() row {
	return newRow("Caches",
		graph("Cached tokens", "short", "Entries in the token caches.",
			query(`sum by (cache) (envshard_token_cache_entries $inOurs)`, "{{cache}}")),
		graph("Token requests", "ops", "A miss calls the issuer.",
			query(`sum by (result) (rate(envshard_token_cache_requests_total[$__rate_interval]) $inOurs)`, "{{result}}"),
			query(`sum by (result) (rate(envshard_token_cache_fetches_total[$__rate_interval]) $inOurs)`, "fetch: {{result}}").RefId("B")),
		graph("Token evictions", "ops", "Evictions for capacity mean that the cache is too small.",
			query(`sum by (reason) (rate(envshard_token_cache_evictions_total[$__rate_interval]) $inOurs)`, "{{reason}}")),
		graph("Pooled informers", "short", "An informer stops with its last user.",
			query(`sum by (kind) (envshard_informer_pool_informers $inOurs)`, "{{kind}}")),
		graph("Pooled watches", "short", "What objects have asked to be woken for.",
			query(`sum by (kind) (envshard_informer_pool_watches $inOurs)`, "{{kind}}")),
		graph("Informer errors", "ops", "A kind that is forbidden, or not installed.",
			query(`sum by (kind, reason) (rate(envshard_informer_pool_errors_total[$__rate_interval]) $inOurs)`, "{{kind}}: {{reason}}")),
	)
}
