package counters

import (
	"path"
	"slices"
	"strings"
)

// The classes that a trigger can name.
const (
	Fatal      = "qp-errors"
	Loss       = "loss"
	Congestion = "congestion"
)

// classes leave out the counters that also rise without a fault: a sniffer moves out_of_buffer, and an orderly
// teardown moves the completion errors. No two drivers use a name for different things, so one list serves them all.
var classes = map[string][]string{
	Fatal: fatalCounters(),
	Loss: {
		// mlx5
		"packet_seq_err", "out_of_sequence", "implied_nak_seq_err", "local_ack_timeout_err", "duplicate_request",
		"roce_adp_retrans", "roce_adp_retrans_to", "rx_icrc_encapsulated",
		// mlx4
		"rq_num_oos", "sq_num_oos", "rq_num_dup", "sq_num_to",
		// rxe
		"out_of_seq_request", "rcvd_seq_err", "completer_retry_err",
		// bnxt_re
		"to_retransmits", "seq_err_naks_rcvd", "missing_resp", "dup_req", "oos_drop_count", "rx_roce_discards", "rx_roce_errors",
		// irdma
		"ip[46]InDiscards", "ip[46]InTruncatedPkts",
	},
	Congestion: {
		// mlx5
		"np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled", "rp_cnp_ignored", "roce_slow_restart*",
		// bnxt_re
		"rx_ecn_marked_pkts", "rx_cnp_pkts", "tx_cnp_pkts",
		// irdma
		"cnpHandled", "cnpIgnored", "cnpSent", "RxECNMrkd",
	},
}

const classLink = "link"

// displayClasses group further counters of trouble for display. A trigger cannot name them.
var displayClasses = map[string][]string{
	classLink: {
		"symbol_error", "link_error_recovery", "link_downed", "port_rcv_errors", "port_rcv_remote_physical_errors",
		"port_rcv_switch_relay_errors", "port_rcv_constraint_errors", "port_xmit_discards", "port_xmit_constraint_errors",
		"local_link_integrity_errors", "excessive_buffer_overrun_errors", "VL15_dropped", "send_err",
	},
	"rnr": {"out_of_buffer", "rnr_nak_retry_err", "rcvd_rnr_err", "send_rnr_err", "rnr_naks_rcvd", "rq_num_rnr", "sq_num_rnr"},
}

// gauges tell how much is in use, so they rise with healthy work.
var gauges = []string{"active_*", "watermark_*"}

// IsClass reports whether a trigger's pattern is the name of a class.
func IsClass(pattern string) bool { return classes[pattern] != nil }

// ClassOf returns the class of a port's counter, or "" if it is no counter of trouble.
func ClassOf(name string) string {
	for class, names := range displayClasses {
		if slices.Contains(names, plainName(name)) {
			return class
		}
	}
	for class := range classes {
		if Selects(class, name) {
			return class
		}
	}
	return ""
}

// Selects reports whether a class, a name or a glob stands for the named counter.
func Selects(pattern, name string) bool {
	if class, ok := classes[pattern]; ok {
		return matchesAny(class, plainName(name))
	}
	return pattern == name || matchesAny([]string{pattern}, name) && !matchesAny(gauges, name) && !isDerived(name)
}

// plainName is without the prefix that mlx5 adds in switchdev mode.
func plainName(name string) string { return strings.TrimPrefix(name, "vport_") }

func matchesAny(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		ok, _ := path.Match(glob, name) // a malformed glob matches nothing
		return ok
	})
}
