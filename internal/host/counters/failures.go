package counters

import (
	"slices"
	"strings"
)

// failure is a way in which work on a QP fails.
type failure struct {
	// name is for JSON, and words for people.
	name, words string
	// sent is set if it ends a request of this host with an error completion.
	sent bool
	// counters are globs, in the order mlx5, mlx4, rxe, bnxt_re.
	counters []string
}

// failures make up the class Fatal.
var failures = []failure{
	{"retry-exceeded", "retry exceeded", true,
		[]string{"req_transport_retries_exceeded", "sq_num_tree", "retry_exceeded_err", "max_retry_exceeded"}},
	{"rnr-retry-exceeded", "RNR retry exceeded", true,
		[]string{"req_rnr_retries_exceeded", "sq_num_rree", "retry_rnr_exceeded_err"}},
	{"remote-access", "remote access error", true,
		[]string{"req_remote_access_errors", "sq_num_rae", "remote_access_err"}},
	{"invalid-request", "invalid request", true,
		[]string{"req_remote_invalid_request", "sq_num_rire", "remote_invalid_req_err"}},
	{"remote-operation", "remote operational error", true,
		[]string{"sq_num_roe", "remote_op_err"}},
	{"local-error", "local error", true, []string{
		"sq_num_lle", "sq_num_lqpoe", "sq_num_lpe", "sq_num_mwbe", "sq_num_bre",
		"unrecoverable_err", "bad_resp_err", "local_qp_op_err", "local_protection_err", "mem_mgmt_op_err",
	}},
	{"responder-error", "responder error", false, []string{
		"resp_remote_access_errors", "resp_local_length_error",
		"rq_num_rae", "rq_num_rire", "rq_num_lle", "rq_num_lqpoe", "rq_num_lpe", "res_*",
	}},
}

func fatalCounters() []string {
	names := []string{otherErrors}
	for _, f := range failures {
		names = append(names, f.counters...)
	}
	return names
}

func (f failure) countedBy(c Counter) bool { return matchesAny(f.counters, plainName(c.Name)) }

// Coverage names the failures that raise one of a port's counters, and those that do not.
type Coverage struct {
	CanShow    []string `json:"can_show"`
	CannotShow []string `json:"cannot_show"`
	// Hidden says whose failures they leave out because of the card's mode.
	Hidden string `json:"hidden,omitzero"`
}

// Coverage goes by the names of the port's counters, and reads none. It is nil for a netdev with no RDMA device.
func (s *Sampler) Coverage() *Coverage {
	if s.port == "" {
		return nil
	}
	port := s.PortCounters()
	c := &Coverage{CanShow: []string{}, CannotShow: []string{}, Hidden: s.target.Port.Hidden()}
	hasOthers := slices.ContainsFunc(port, func(k Counter) bool { return isDerived(k.Name) })
	for _, f := range failures {
		if f.sent && hasOthers || slices.ContainsFunc(port, f.countedBy) {
			c.CanShow = append(c.CanShow, f.name)
		} else {
			c.CannotShow = append(c.CannotShow, f.name)
		}
	}
	return c
}

// Lines says the same for people. It has no line for an empty list, and none at all if c is nil.
func (c *Coverage) Lines() (lines []string) {
	if c == nil {
		return nil
	}
	add := func(verb string, names []string) {
		if words := wordsFor(func(f failure) bool { return slices.Contains(names, f.name) }); words != "" {
			lines = append(lines, verb+": "+words)
		}
	}
	add("can show", c.CanShow)
	add("cannot show", c.CannotShow)
	if c.Hidden != "" {
		lines = append(lines, c.Hidden)
	}
	return lines
}

func wordsFor(wanted func(failure) bool) string {
	var words []string
	for _, f := range failures {
		if wanted(f) {
			words = append(words, f.words)
		}
	}
	return strings.Join(words, ", ")
}
