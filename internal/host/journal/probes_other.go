//go:build !linux

package journal

import (
	"errors"
	"time"

	"github.com/rocecap/rocecap/bpf"
)

type probes struct{}

func openProbes() (*probes, error) { return nil, errors.New("it needs Linux") }

func (*probes) attach() bool                    { return false }
func (*probes) failures() map[string]error      { return nil }
func (*probes) watch(func())                    {}
func (*probes) pending() int                    { return 0 }
func (*probes) next() (*bpf.QPEvent, time.Time) { return nil, time.Time{} }
func (*probes) abandon(time.Duration) bool      { return false }
func (*probes) lost() uint64                    { return 0 }
func (*probes) close()                          {}
