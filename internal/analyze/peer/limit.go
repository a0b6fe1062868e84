package peer

import (
	"errors"
	"fmt"
	"os"

	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/roce"
)

// ErrTooLarge is wrapped by the error for captures past MaxFrames or MaxFlows.
var ErrTooLarge = errors.New("too large to compare")

func tooLarge(e int) error {
	return fmt.Errorf("the %s capture is %w (the limits are %d RoCE frames and %d flows): "+
		"select a part with -f, --since or --until", sides[e], ErrTooLarge, MaxFrames, MaxFlows)
}

// exceeds reports whether files have more RoCE frames than the limit. Counting takes a fraction of the time of loading and
// no memory, and is done only if their size allows so many. Loading tells of any error.
func exceeds(input *recordings.Selection, limit int64) bool {
	const smallestRecord = 16 + 20
	if input.HasStream {
		return false
	}
	reader, err := input.Open()
	if err != nil {
		return false
	}
	defer func() { _ = reader.Close() }()
	var size int64
	for _, file := range reader.Info().Files {
		if stat, err := os.Stat(file.Path); err == nil {
			size += stat.Size()
		}
	}
	if size <= limit*smallestRecord {
		return false
	}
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
