package explain

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

var traitNames = [traits]string{ofQPN: "QPN", ofPID: "pid", ofAddress: "address", ofLID: "LID", ofSocket: "socket address", ofService: "port",
	ofDevice: "device", ofHost: "host", ofOwner: "kind of owner", ofDirection: "direction", ofStatus: "kind of error", ofTime: "time"}

// names lists the traits for which a test holds, as in "both QPNs, the pid and the time".
func (f *fit) names(has func(trait) bool) (names []string) {
	for t := range traits {
		switch {
		case !has(t):
		case f.agreed[t] == 2 && t == ofAddress && !f.contradicted[t]:
			names = append(names, "both addresses")
		case f.agreed[t] == 2 && (t == ofQPN || t == ofLID) && !f.contradicted[t]:
			names = append(names, "both "+traitNames[t]+"s")
		default:
			names = append(names, "the "+traitNames[t])
		}
	}
	return names
}

// reasons says why a match is the answer, and what is in doubt.
func (m *match) reasons(c *clue) (reasons []string) {
	if agreed := m.names(func(t trait) bool { return m.agreed[t] > 0 }); len(agreed) > 0 && (c.isError() || c.namesConnection()) {
		reasons = append(reasons, "It agrees in "+text.List(agreed)+".")
	}
	switch {
	case m.shift != 0 && m.shift%day == 0 && c.DateAssumed:
		reasons = append(reasons, "The log gives only the time of day, which fits "+text.Date(m.fault.to)+".")
	case m.shift != 0:
		reasons = append(reasons, fmt.Sprintf("The log's time is %s, so its zone is taken to be another.", offset(m.shift)))
	case m.agreed[ofTime] == 0 && !c.Time.IsZero():
		reasons = append(reasons, fmt.Sprintf("The time is known only to within %s, and no other fault of that time fits as well.", text.Duration(c.Precision.Round(time.Minute))))
	case m.agreed[ofTime] == 0:
		reasons = append(reasons, fmt.Sprintf("The log does not say when it was: check that it was about %s, or give --at.", text.Date(m.fault.to)))
	case m.after.Abs() >= time.Second:
		reasons = append(reasons, fmt.Sprintf("The time given is %s.", offset(m.after)))
	}
	if m.doubted[ofPID] {
		reasons = append(reasons, fmt.Sprintf("The QP's owner is pid %d and the log says %d, as it would in a container.", m.local.pid, c.PID))
	}
	if m.doubted[ofHost] {
		reasons = append(reasons, "A host name in the log is not one that rocecap knows for that end. It may be a container's, or the peer's.")
	}
	if c.isError() && m.fault.severity != conn.Error && !m.fault.fatal {
		reasons = append(reasons, "The frames show trouble on that connection, but not its failure.")
	}
	if m.identifiers() == 0 && c.isError() {
		reasons = append(reasons, "No address, QPN or pid confirms it.")
	}
	return reasons
}

// offset says how a time stands to a fault.
func offset(after time.Duration) string {
	amount := text.Elapsed(after.Abs())
	if after.Abs() >= time.Minute {
		amount = text.Duration(after.Abs().Round(time.Second))
	}
	if after < 0 {
		return amount + " before the fault"
	}
	return amount + " after the fault"
}

// objection says why a match is not the answer.
func (m *match) objection(c *clue) string {
	differing := m.names(func(t trait) bool { return m.contradicted[t] })
	switch {
	case len(differing) == 1 && m.contradicted[ofTime]:
		return "the time given is " + offset(m.after)
	case len(differing) > 0:
		return "it differs in " + text.List(differing)
	case !m.enough(c) || m.identifiers() == 0 && m.record.part != nil:
		return "too little ties it to what was asked"
	}
	return "it fits less well"
}
