package finding

import "github.com/rocecap/rocecap/internal/analyze/conn"

// rules each judge the observations of one event, and return nil if they find nothing. The Collector adds whom a finding is about.
var rules = []struct {
	on    conn.Event
	judge func(*conn.Observation) *Finding
}{
	{conn.EpisodeEnded, stallRule},
	{conn.EpisodeEnded, notReadyRule},
	{conn.EpisodeEnded, lossRule},
	{conn.EpisodeEnded, brokenRule},
	{conn.RetriedEarly, retryRule},
	{conn.FatalNAK, refusalRule},
	{conn.HandshakeEnded, handshakeRule},
	{conn.CorruptCM, corruptCMRule},
	{conn.FlowClosed, missingRule},
	{conn.FlowClosed, corruptionRule},
	{conn.FlowClosed, congestionRule},
	{conn.FlowClosed, loneCNPRule},
	{conn.FlowClosed, classRule},
	{conn.LinkWentDown, linkRule},
	{conn.CaptureEnded, captureLossRule},
	{conn.CaptureEnded, sampleRule},
	{conn.CaptureEnded, unjudgedRule},
	{conn.CaptureEnded, limitRule},
	{conn.CaptureEnded, cutRule},
}

// captureFindings judge the whole capture, once it has ended. They are about no connection.
func captureFindings(r *conn.Result, keep func(*Finding) bool) []*Finding {
	return append(pauseRule(r), latencyRule(r, keep)...)
}
