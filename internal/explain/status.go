package explain

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
)

// status is a class of error in a log, with the kinds of finding that lead to it.
type status struct {
	// words are parts of what programs call it.
	words []string
	kinds []finding.Kind
	// beforeQPs marks an error in setting a connection up.
	beforeQPs bool
	// atSender marks one that only the sender of the request gets.
	atSender bool
}

// statuses are tried in order.
var statuses = []status{
	{words: []string{"rnr", "no-ready"}, atSender: true, kinds: []finding.Kind{finding.RNR}},
	{words: []string{"transport retr", "retry exceeded", "retry_exc"}, atSender: true,
		kinds: []finding.Kind{finding.Stall, finding.MTU, finding.Retry, finding.Loss, finding.BadICRC, finding.Link, finding.PFC}},
	{words: []string{"remote access", "rem_access", "access violation"}, kinds: []finding.Kind{finding.RemoteAccess}},
	{words: []string{"invalid request", "rem_inv_req"}, kinds: []finding.Kind{finding.InvalidRequest}},
	{words: []string{"remote operation", "rem_op"}, atSender: true, kinds: []finding.Kind{finding.RemoteOperation}},
	// A responder that fails a request tells the requester with a NAK.
	{words: []string{"local length", "local protection", "local access", "local qp operation"},
		kinds: []finding.Kind{finding.InvalidRequest, finding.RemoteOperation, finding.RemoteAccess}},
	{words: []string{"reject"}, kinds: []finding.Kind{finding.CMReject}, beforeQPs: true},
	{words: []string{"unreachable"}, kinds: []finding.Kind{finding.CMTimeout, finding.Link}, beforeQPs: true},
}

// statusOf returns nil for an error that anything can lead to, such as a time-out or a flush.
func statusOf(words string) *status {
	words = strings.ToLower(words)
	for i := range statuses {
		if slices.ContainsFunc(statuses[i].words, func(word string) bool { return strings.Contains(words, word) }) {
			return &statuses[i]
		}
	}
	return nil
}

func (s *status) compare(f *fault) comparison {
	switch {
	case s == nil || f.kind == "" || f.kind == finding.QPError:
		return unknown
	case !slices.Contains(s.kinds, f.kind):
		return contradicts
	case f.severity != conn.Error && !f.fatal:
		return unknown
	}
	return agrees
}
