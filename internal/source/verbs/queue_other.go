//go:build !linux || !cgo

package verbs

import (
	"fmt"
	"time"
)

var errNoCgo = fmt.Errorf("%w: it was built without cgo, or not for Linux", ErrNotBuilt)

// BuiltIn reports whether this build can use libibverbs.
func BuiltIn() bool { return false }

// Load fails with ErrNotBuilt.
func Load() error { return errNoCgo }

// Queue cannot be had in this build.
type Queue struct{ Properties }

// Open fails with ErrNotBuilt.
func Open(Config) (*Queue, error) { return nil, errNoCgo }

func (*Queue) Start() error                       { return errNoCgo }
func (*Queue) Sniff() error                       { return errNoCgo }
func (*Queue) StopSniffing() error                { return errNoCgo }
func (*Queue) Receive(bool) ([]Completion, error) { return nil, errNoCgo }
func (*Queue) Buffer(Completion) []byte           { return nil }
func (*Queue) Ticks() (uint64, error)             { return 0, errNoCgo }
func (*Queue) Arm() error                         { return errNoCgo }
func (*Queue) Armed() bool                        { return false }
func (*Queue) Events() Events                     { return DeviceFailed }
func (*Queue) Close() error                       { return errNoCgo }

// Sleeper cannot be had in this build.
type Sleeper struct{}

// NewSleeper fails with ErrNotBuilt.
func NewSleeper() (*Sleeper, error) { return nil, errNoCgo }

func (*Sleeper) Sleep(time.Time) {}
func (*Sleeper) Wake()           {}
func (*Sleeper) Close()          {}

// Nap sleeps.
func Nap(d time.Duration) { time.Sleep(d) }
