//go:build !linux

package source

import (
	"errors"

	"github.com/rocecap/rocecap/rdma"
)

var errNotLinux = errors.New("live capture needs Linux: capture there, and bring the file here")

// Open fails: only Linux has the sources.
func Open(Request) (*Live, error) { return nil, errNotLinux }

// Choose fails: only Linux has the sources.
func Choose(rdma.Target) (kind Kind, reason string, err error) { return "", "", errNotLinux }

func netdevIndex(string) int { return 0 }

// WatchLinks has nothing to report without Linux.
func WatchLinks(<-chan struct{}) <-chan LinkEvent { return nil }

func netdevLink(int) LinkState { return LinkUnknown }
