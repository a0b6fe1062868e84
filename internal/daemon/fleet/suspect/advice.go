package suspect

import (
	"cmp"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
)

// advice says where to look. What to change there is for the verdict on the frames to say.
func (s *Suspect) advice() string {
	b, port := s.blame, s.Host
	if own := cmp.Or(s.Port, s.Address); own != "" && own != s.Host {
		port = own + " at " + s.Host
	}
	say := func(format string, args ...string) string { return sentence(format, args) }
	switch {
	case s.Cause == finding.Paused && b.reason != pausing:
		return "Follow the switches' PFC counters to the port where the pauses begin."
	case s.Kind == Fabric:
		return "See the logs and the error counters of the switches and uplinks that these hosts share, and any change to them at that time."
	case b.reason == linkDown:
		return say("Check the cable and the transceivers of {}, its kernel log and the switch's.", port)
	case b.reason == pausing:
		return say("Check the PCIe link, the memory bandwidth and the NUMA placement of {}.", port)
	case b.reason == gone:
		return say("See the program's log and exit status at {}, and the kernel log there for a crash or an OOM kill.", s.Host)
	case b.reason != onTheWay:
		return "The verdict on the frames says what to change."
	case s.Kind == Host && b.host.silent(b.first().from):
		return say("See whether {} is up, and its kernel log or console.", s.Host)
	case s.Peer != "":
		return say("Trace the path from {} to {}: its routes, ACLs and MTU, and the drop counters of its links.", cmp.Or(s.Sender, s.Host), cmp.Or(s.Receiver, s.Peer))
	case s.Severity != conn.Error:
		return say("See the drop, pause and error counters of {} and of its switch port.", port)
	}
	return say("Check the cable, the transceivers and the switch port of {}, with their error counters and ACLs.", port)
}
