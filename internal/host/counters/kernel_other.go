//go:build !linux

package counters

import (
	"errors"
	"os"
)

func readFromStart(*os.File, []byte) (int, error) { return 0, errors.ErrUnsupported }

type linkStatistics struct{}

func (*linkStatistics) bytes(string) (received, sent uint64, ok bool) { return 0, 0, false }
func (*linkStatistics) close()                                        {}

type driverStatistics struct {
	values []uint64
	index  map[string]int
}

func (*driverStatistics) fetch(string) error { return errors.ErrUnsupported }
func (*driverStatistics) close()             {}
