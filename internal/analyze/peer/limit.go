package peer

import (
	"errors"
	"fmt"
	"os"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/roce"
)

// ErrTooLarge is wrapped by the error for captures past MaxFrames or MaxFlows.
var ErrTooLarge = errors.New("too large to compare")

func tooLarge(e int) error {
	return fmt.Errorf("the %s capture is %w (the limits are %d RoCE frames and %d flows): "+
		"select a part with rocecap read -f FILTER -w FILE", sides[e], ErrTooLarge, MaxFrames, MaxFlows)
}

// exceeds reports whether files have more RoCE frames than the limit. Counting takes a fraction of the time of loading and
// no memory, and is done only if their size allows so many. Loading tells of any error.
func exceeds(paths []string, limit int64) bool {
	const smallestRecord = 16 + 20
	var size int64
	for _, path := range paths {
		stat, err := os.Stat(path)
		if err != nil || !stat.Mode().IsRegular() {
			return false
		}
		size += stat.Size()
	}
	if size <= limit*smallestRecord {
		return false
	}
	reader, err := capfile.Open(paths)
	if err != nil {
		return false
	}
	defer func() { _ = reader.Close() }()
	var p roce.Packet
	for limit >= 0 {
		r, err := reader.Next()
		if err != nil {
			return false
		}
		if !r.Repeat && !r.Context && p.ParseWrapped(r.Link, r.Data) {
			limit--
		}
	}
	return true
}
