package finding

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

// noRoCE is the verdict on a capture that has nothing to judge.
func noRoCE(r *conn.Result) string {
	verdict := fmt.Sprintf("ok: nothing to analyze: no RoCE among %s.", text.Count(r.Frames, "frame"))
	if r.Others.Count() == 0 {
		return verdict
	}
	return verdict + " " + r.Others.Explain()
}
