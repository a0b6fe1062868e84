package trigger

import (
	"path"
	"slices"
	"strings"
)

const fatalClass = "qp-errors"

// classes leave out what a sniffer or an orderly teardown moves: out_of_buffer, and the completion errors, which
// include flushes. No two drivers use a name for different things, so one list serves them all.
var classes = map[string][]string{
	fatalClass: {
		// mlx5
		"req_transport_retries_exceeded", "req_rnr_retries_exceeded", "req_remote_access_errors",
		"resp_remote_access_errors", "req_remote_invalid_request", "resp_local_length_error",
		// rxe
		"retry_exceeded_err", "retry_rnr_exceeded_err",
		// bnxt_re
		"max_retry_exceeded", "unrecoverable_err", "bad_resp_err", "local_qp_op_err", "local_protection_err",
		"mem_mgmt_op_err", "remote_invalid_req_err", "remote_access_err", "remote_op_err", "res_*",
	},
	"loss": {
		// mlx5
		"packet_seq_err", "out_of_sequence", "implied_nak_seq_err", "local_ack_timeout_err", "duplicate_request",
		"roce_adp_retrans", "roce_adp_retrans_to", "rx_icrc_encapsulated",
		// rxe
		"out_of_seq_request", "rcvd_seq_err", "completer_retry_err",
		// bnxt_re
		"to_retransmits", "seq_err_naks_rcvd", "missing_resp", "dup_req", "oos_drop_count", "rx_roce_discards", "rx_roce_errors",
		// irdma
		"ip[46]InDiscards", "ip[46]InTruncatedPkts",
	},
	"congestion": {
		// mlx5
		"np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled", "rp_cnp_ignored", "roce_slow_restart*",
		// bnxt_re
		"rx_ecn_marked_pkts", "rx_cnp_pkts", "tx_cnp_pkts",
		// irdma
		"cnpHandled", "cnpIgnored", "cnpSent", "RxECNMrkd",
	},
}

// gauges tell how much is in use, so they rise with healthy work.
var gauges = []string{"active_*", "watermark_*"}

// selects reports whether a class, a name or a glob stands for the named counter.
func selects(pattern, name string) bool {
	if class, ok := classes[pattern]; ok {
		return matchesAny(class, strings.TrimPrefix(name, "vport_"))
	}
	return pattern == name || matchesAny([]string{pattern}, name) && !matchesAny(gauges, name)
}

func matchesAny(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		ok, _ := path.Match(glob, name) // a malformed glob matches nothing
		return ok
	})
}
