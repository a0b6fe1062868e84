package trigger

// links fires when a port that was in use loses its link.
type links struct{ rule rule }

func newLinks(r rule) detector { return &links{r} }

func (d *links) endBatch(b *Batch) (firings []Firing) {
	for _, down := range b.LinksDown {
		if down.InUse {
			f := d.rule.firing(down.From, "the link of "+down.Port+" went down")
			f.Port, f.fault, f.instance, f.failure = down.Port, fault{name: down.Port}, uint64(down.From.UnixNano()), true
			firings = append(firings, f)
		}
	}
	return firings
}
