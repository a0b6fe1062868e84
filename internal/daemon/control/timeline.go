package control

import (
	"context"
	"errors"

	"github.com/rocecap/rocecap/internal/capfile"
)

const commandTimelines = "timelines"

// Timelines is a Daemon that keeps them.
type Timelines interface {
	// Timelines returns how each port's counters and link have moved lately.
	Timelines() []capfile.Timeline
}

func (s *Server) timelines() ([]capfile.Timeline, error) {
	if keeper, ok := s.daemon.(Timelines); ok {
		return keeper.Timelines(), nil
	}
	return nil, errors.New("the daemon keeps no timelines")
}

// Timelines asks for those in the daemon's memory.
func (c Client) Timelines(ctx context.Context) ([]capfile.Timeline, error) {
	r, err := c.call(ctx, request{Command: commandTimelines})
	return r.Timelines, err
}
