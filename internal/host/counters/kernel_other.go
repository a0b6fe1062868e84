//go:build !linux

package counters

import (
	"errors"
	"os"
)

func readFromStart(*os.File, []byte) (int, error) { return 0, errors.ErrUnsupported }

type linkStatistics struct{}

func (*linkStatistics) read(string, *linkReading) error { return errors.ErrUnsupported }
func (*linkStatistics) close()                          {}

type driverStatistics struct {
	values  []uint64
	index   map[string]int
	version int
}

func (*driverStatistics) fetch(string) error { return errors.ErrUnsupported }
func (*driverStatistics) close()             {}
