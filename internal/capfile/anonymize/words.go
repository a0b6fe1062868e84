package anonymize

import (
	"regexp"
	"slices"

	"github.com/rocecap/rocecap/packet"
)

// withheld stands for a text that is not known to be harmless.
const withheld = "withheld"

// words are the values that a field may keep.
type words []string

// keep leaves an empty text empty, since the analysis goes by that.
func (w words) keep(text string) string {
	if text == "" || slices.Contains(w, text) {
		return text
	}
	return withheld
}

var (
	sources  = words{"verbs", "sniffer-flag", "tc", "xdp", "afxdp", "packet", "ibdump", "none"}
	qpTypes  = words{"SMI", "GSI", "RC", "UC", "UD", "RAW_IPV6", "RAW_ETHERTYPE", "RAW_PACKET", "XRC_INI", "XRC_TGT", "DRIVER"}
	qpStates = words{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}
	qpCauses = words{packet.CauseDevice, packet.CauseFatal, packet.CauseInvalidRequest, packet.CauseAccess, packet.CauseListed}
	classes  = words{"qp-errors", "loss", "congestion", "link", "rnr", "traffic", "pause", "discards"}

	// reasons are those for a gap, or for a policy that was not capturing. Any other may quote an error, with a name or a path.
	reasons = words{
		packet.StandbyReason, packet.NoSourceReason, "several reasons",
		"receive queue full", "receive queue may have been full", "receive queue failed", "device reset or removed",
		"frame larger than the receive buffers", "receive buffers enlarged for a new MTU", "receive buffers resized for a new snap length",
		"the device mishandled a copy of headers only", "sniffer flag off",
		"the buffer for ibdump's frames was full", "ibdump had to wait for rocecap, and its queue may have been full",
		"frames that ibdump counted did not arrive",
		"the filter did not know a QP's owner yet", "an AF_XDP socket was full", "packet ring full",
		"the driver counted drops, and not why", "the NIC had no room", "frames were above the port's MTU: raise it",
		"the buffer was full", "no room on disk", "waiting for the device", "waiting for a trigger", packet.HoleReason,
		"max_upload kept only each flow's last frames", "max_upload kept only the frames around the fault",
		"the port was too busy for the sniffer's budget", "nothing can capture on this port", "its source is none",
	}

	// counterName is how drivers name their counters. No site chooses these, and a vendor needs them.
	counterName = regexp.MustCompile(`^(?:port\.)?[A-Za-z][A-Za-z0-9_]{0,63}(?:\.nic)?$`)
	// forgottenCounts is what a recorder says that it had no room for.
	forgottenCounts = regexp.MustCompile(`^(?:(?:[\d,]+ active connections?|the retries of [\d,]+ flows?|[\d,]+ unfinished handshakes?)(?:, |$))*$`)
)

func (n *names) counter(name string) string {
	if counterName.MatchString(name) {
		return name
	}
	return n.name("counter", name)
}

func forgotten(text string) string {
	if forgottenCounts.MatchString(text) {
		return text
	}
	return "some connections"
}
