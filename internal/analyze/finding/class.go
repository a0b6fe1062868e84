package finding

import (
	"fmt"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/roce"
)

// DSCPMismatch is a connection whose two directions share no DSCP.
const DSCPMismatch Kind = "dscp-mismatch"

type classes struct{ there, back conn.DSCPs }

func classRule(o *conn.Observation) *Finding {
	f := o.Flow
	peer, _ := f.Peer()
	there, back := o.Counts.DSCP, o.PeerCounts.DSCP
	// InfiniBand chooses its lanes by service level, whatever the traffic class.
	if f.End() != 0 || there == 0 || back == 0 || there&back != 0 || f.Headers(false).Version == roce.IB {
		return nil
	}
	return &Finding{Kind: DSCPMismatch, Severity: conn.Warning, Frames: []uint64{f.First().Frame, peer.First().Frame},
		at: f.First(), Evidence: classes{there, back}}
}

func (c classes) Describe(*Finding) (what, advice string) {
	list := func(set conn.DSCPs) string { return strings.Trim(fmt.Sprint(set.List()), "[]") }
	return fmt.Sprintf("DSCP is %s this way and %s on the way back", list(c.there), list(c.back)),
		"One direction may miss the lossless queue: set the same traffic class at both ends, and check that no switch rewrites it."
}
