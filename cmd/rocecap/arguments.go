package main

import (
	"os"
	"path/filepath"

	"github.com/rocecap/rocecap/internal/extcap"
)

// arguments returns the command line. It adds the command for callers that know
// of none: a link named ibdump, and Wireshark.
func arguments() []string {
	args := os.Args[1:]
	switch {
	case filepath.Base(os.Args[0]) == ibdumpName:
		return append([]string{ibdumpName}, args...)
	case extcap.IsCall(args):
		return append([]string{extcap.Command}, args...)
	}
	return args
}
