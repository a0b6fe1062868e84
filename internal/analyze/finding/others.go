package finding

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

// noRoCE is the verdict on a capture that has nothing to judge.
func noRoCE(r *conn.Result) string {
	return fmt.Sprintf("ok: nothing to analyze: no RoCE among %s.", text.Count(r.Frames, "frame"))
}
