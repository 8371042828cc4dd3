package cli

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
)

func clusterCommand() *cobra.Command {
	found := &cobra.Command{Use: "init", Short: "Found a cluster of the nodes in --join, once all are running"}
	status := &cobra.Command{Use: "status", Short: "Show the nodes, as the one that answers sees them"}
	return noun("cluster", "Found and inspect the cluster",
		adminCommand(found, api.ClusterInit, nil, describeFounding), adminCommand(status, api.ClusterStatus, nil, describeCluster))
}

func describeFounding(t *table, info *api.ClusterInfo) {
	if info.Existed {
		t.linef("The cluster already exists; nothing was changed.\n")
	} else {
		t.linef("Founded a cluster of %s.\n", plural(len(info.Nodes), "node"))
	}
	describeCluster(t, info)
}

func describeCluster(t *table, info *api.ClusterInfo) {
	t.linef("NODE\tSTATE\tADDRESS\tLEADS\tNODE MANAGER")
	for _, n := range info.Nodes {
		state, manager := "down", "-"
		if n.Live {
			state = "live"
		}
		if n.Name == info.ManagerLeader {
			manager = "leader"
		} else if slices.Contains(info.ManagerVoters, n.Name) {
			manager = "voter"
		}
		t.linef("%s\t%s\t%s\t%d\t%s", n.Name, state, cmp.Or(n.Address, "-"), n.Leads, manager)
	}
	if info.ManagerLeader == "" {
		t.linef("\nThe node manager has no leader, so topics and groups cannot be created or deleted.")
	}
}
