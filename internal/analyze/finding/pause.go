package finding

import "github.com/rocecap/rocecap/internal/analyze/conn"

// PFC is a priority that was paused for long, or whose flow control does not work.
const PFC Kind = "pfc"

func pauseRule(*conn.Result) []*Finding { return nil }

// pausedThen explains a finding by the pauses of its time, or returns nil.
func pausedThen(*Finding, *conn.Result) explanation { return nil }
