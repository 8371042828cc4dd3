// Package upgradetest upgrades real processes from the last release to this tree, and opens what
// that release has stored. Its tests need both releases built, so they stand behind the build tag
// "upgrade". Run them with .ci/upgrade.
//
// The program in workload is built once with each release's SDK. It loads a cluster, and prints a
// journal of what it did and saw. The tests restart nodes meanwhile, and then compare both journals
// with what the cluster holds. Start reading at rolling_test.go.
package upgradetest
