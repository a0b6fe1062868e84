package finding

import "github.com/rocecap/rocecap/internal/analyze/conn"

// share is what a finding adds to its group, beside its public fields.
type share struct{}

// shareOf takes from an observation what the finding that was made of it will add to a group.
func shareOf(*conn.Observation, *Finding) share { return share{} }

// leaveOut takes a finding that will not be listed. Its About must not have been released yet.
func (l *List) leaveOut(*Finding) {}
