package finding

import "github.com/rocecap/rocecap/internal/analyze/conn"

// Latency is a time in which a peer answered far more slowly than before.
const Latency Kind = "latency"

func latencyRule(*conn.Result) []*Finding { return nil }
