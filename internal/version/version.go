// Package version tells which build of rocecap this is.
package version

import "runtime/debug"

// String returns the module's version, or "devel" for a build without one.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// Application is the name that capture files record.
func Application() string { return "rocecap " + String() }
