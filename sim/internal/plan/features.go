package plan

import (
	"fmt"
	"slices"
)

// A Feature is a workload or a setting that only a few seeds draw. A guided search asks for them, to meet them more often.
type Feature string

// The features. Each has the name of its workload or setting in a scenario.
const (
	withAdminWorkload Feature = "admin-workload"
	withBackup        Feature = "backup"
	withByHand        Feature = "by-hand"
	withDrill         Feature = "drill"
	withEncryption    Feature = "encryption"
	withExternalNATS  Feature = "external-nats"
	withFounding      Feature = "found"
	withCatalogModel  Feature = "manage"
	withPipeline      Feature = "pipeline"
	withSDK           Feature = "sdk"
	withShipping      Feature = "shipping"
	withSQSActions    Feature = "sqs"
	withSQSMove       Feature = "sqs-move"
	withSQSWorkload   Feature = "sqs-workload"
	withUpgrade       Feature = "upgrade"
	withUsers         Feature = "users"
)

// Features returns all features, in the order of their names.
func Features() []Feature {
	return []Feature{
		withAdminWorkload, withBackup, withByHand, withDrill, withEncryption, withExternalNATS, withFounding, withCatalogModel,
		withPipeline, withSDK, withShipping, withSQSActions, withSQSMove, withSQSWorkload, withUpgrade, withUsers,
	}
}

// Check returns an error unless there is such a feature.
func (f Feature) Check() error {
	if !slices.Contains(Features(), f) {
		return fmt.Errorf("there is no feature %q; the features are %v", f, Features())
	}
	return nil
}

// gets reports whether the run has a feature: because the seed has drawn it, or because it was asked for.
func (g *generator) gets(f Feature, drawn bool) bool { return drawn || slices.Contains(g.asked, f) }
