package finding

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
)

// Cut is frames that were captured too short to be decoded. It is a warning, since a fault may hide there.
const Cut Kind = "cut"

type cut struct{ capfile.CutFrames }

func cutRule(o *conn.Observation) *Finding {
	frames := o.Result.Cuts.Undecoded
	if frames.Count() == 0 {
		return nil
	}
	return &Finding{Kind: Cut, Severity: conn.Warning, Count: frames.Count(), Evidence: cut{frames}}
}

func (c cut) Describe(f *Finding) (what, advice string) {
	whose := "the"
	if f.Side != "" {
		whose = "the peer's"
	}
	return fmt.Sprintf("In %s capture, %s", whose, c.Problem()),
		"Such frames cannot be analyzed: " + snapAdvice(uint32(c.Snap()))
}
