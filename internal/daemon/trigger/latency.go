package trigger

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// slowdowns fires when the recorder finds that a peer has become slow.
type slowdowns struct{ rule rule }

func newSlowdowns(r rule) detector { return &slowdowns{r} }

func (d *slowdowns) endBatch(b *Batch) (firings []Firing) {
	for _, s := range b.Slowdowns {
		f := d.rule.firing(s.To, fmt.Sprintf("%s went from %s to %s at %s", s.Route(), text.Elapsed(s.Usual), text.Elapsed(s.During), text.Clock(s.From)))
		f.Flow = flow.Key{Route: s.Route()}
		f.fault.flow = f.Flow
		firings = append(firings, f)
	}
	return firings
}
