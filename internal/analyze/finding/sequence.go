package finding

import (
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

// framesShow explains a stall by the connection's own frames, or returns nil.
func framesShow(conn.Flow, *flow.Episode) explanation { return nil }
