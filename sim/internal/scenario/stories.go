package scenario

// Rehearsals and foundings play on small clusters of their own. Default seeds take turns at them, in the order of these lists.
var (
	// Rehearsals has the words that the step "rehearse" takes.
	Rehearsals = []string{
		"stop", "failover", "roles", "move", "grow", "disk", "delete", "rejoin", "recover", "recover-partitions",
		"recover-receipts", "recover-transfer", "abandon", "fetch", "pages", "figures", "admit", "stale", "upgrade",
		"elect", "snapshot", "repair", "reclaim", "clocks",
		"costs", "limits", "redrive", "rekey", "memory", "sift", "flood", "retry", "deposed",
		"unblock", "triage", "depths", "upkeep", "flow",
	}
	// Foundings has the words that the step "found" takes.
	Foundings = []string{"late-names", "no-manager", "lone-nodes", "stranger", "half-init", "twins"}
)
