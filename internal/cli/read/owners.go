package read

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/rocecap/rocecap/internal/capfile"
)

// ErrNoTable is the refusal of a filter that names QPs.
var ErrNoTable = errors.New("lqpn, pid and comm need a QP table, and the input has none: " +
	"only rocecap's own pcapng files of an RDMA port do, so use qpn and gid")

// learnOwners reads the files a first time, since a file may tell of a QP only after its first frames.
// A stream cannot be read twice, so there the filter learns as it goes.
func (j *Job) learnOwners() error {
	j.Owners = j.Filter.Follow()
	if j.LearnsOwners = slices.ContainsFunc(j.Paths, isStream); j.LearnsOwners {
		return nil
	}
	reader, err := capfile.Open(j.Paths)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }() // only read from
	var last int64
	record, err := reader.Next()
	for ; err == nil; record, err = reader.Next() {
		last = record.Time
		j.Owners.Add(record.QPs, last)
	}
	j.Owners.Add(reader.Info().Trailing.QPs, last)
	if errors.Is(err, io.EOF) && len(reader.Info().QPs) == 0 {
		return ErrNoTable
	}
	return nil // The second reading gets as far, and reports the damage.
}

func isStream(path string) bool {
	info, err := os.Stat(path)
	return path == capfile.Stdin || err == nil && !info.Mode().IsRegular()
}
