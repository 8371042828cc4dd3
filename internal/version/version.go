// Package version says which release of detq is running.
package version

import (
	"cmp"
	"runtime/debug"
)

// stamp is set by the linker when internal/release builds.
var stamp string

// Release returns the release's name, or else the version that Go has recorded for the module, or else "(devel)".
func Release() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = new(debug.BuildInfo)
	}
	for _, m := range info.Deps {
		if m.Path == "github.com/detq/detq" {
			return m.Version
		}
	}
	return cmp.Or(stamp, info.Main.Version, "(devel)")
}
