package finding

import (
	"fmt"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

// Unjudged is frames of a transport that rocecap cannot follow. It is only info, as healthy NICs send probes with opcodes of their own.
const Unjudged Kind = "unjudged"

type unjudged struct{ conn.Unjudged }

func unjudgedRule(o *conn.Observation) *Finding {
	u := o.Result.Unjudged
	if u.IsZero() {
		return nil
	}
	return &Finding{Kind: Unjudged, Severity: conn.Info, Count: u.Count(), Frames: u.Frames, Evidence: unjudged{u}}
}

func (u unjudged) Describe(*Finding) (what, advice string) {
	return u.String(), "A fault may hide in them: see the NIC's counters for that traffic."
}

func (u unjudged) String() string {
	var parts []string
	if u.MRC > 0 {
		parts = append(parts, fmt.Sprintf("%d of MRC", u.MRC))
	}
	if u.Unknown > 0 {
		parts = append(parts, fmt.Sprintf("%d with an unknown opcode, such as %#02x", u.Unknown, uint8(u.Opcode)))
	}
	return fmt.Sprintf("%s could not be judged: %s", text.Count(u.Count(), "frame"), strings.Join(parts, ", and "))
}
