package conn

import "github.com/rocecap/rocecap/internal/capfile"

// Pauses are the pause frames of a capture.
type Pauses struct{}

// add reports whether the frame is one.
func (*Pauses) add(*capfile.Record) bool { return false }
