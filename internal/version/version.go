// Package version tells which build of rocecap this is.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// The Makefile sets these with -ldflags -X. Go's own record is missing from builds of
// a git worktree or of an archive, and under -buildvcs=false.
var stampedVersion, stampedCommit, stampedModified string

// Build describes the running program.
type Build struct {
	Version string `json:"version"`
	// Commit and Modified are nil if the source was not under git.
	Commit   *string `json:"commit"`
	Modified *bool   `json:"modified"`
	Go       string  `json:"go"`
	Platform string  `json:"platform"`
	Verbs    bool    `json:"verbs"`
}

// Describe returns the running program's Build. verbs says whether it has that source.
func Describe(verbs bool) Build {
	b := Build{Version: String(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Verbs: verbs}
	commit, modified := stampedCommit, stampedModified
	if stampedVersion == "" {
		commit, modified = recorded("vcs.revision"), recorded("vcs.modified")
	}
	if commit != "" {
		b.Commit, b.Modified = &commit, new(modified == "true")
	}
	return b
}

// Text gives a line for each fact.
func (b Build) Text() string {
	commit := "unknown"
	if b.Commit != nil {
		commit = *b.Commit
		if *b.Modified {
			commit += " (modified)"
		}
	}
	verbs := "built in"
	if !b.Verbs {
		verbs = "not built in"
	}
	return fmt.Sprintf("rocecap %s\ncommit:   %s\ngo:       %s\nplatform: %s\nverbs:    %s\n", b.Version, commit, b.Go, b.Platform, verbs)
}

// String returns the version, or "devel" for a build without one.
func String() string {
	if stampedVersion != "" {
		return stampedVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// Application is the name that capture files record.
func Application() string { return "rocecap " + String() }

func recorded(key string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == key {
				return setting.Value
			}
		}
	}
	return ""
}
