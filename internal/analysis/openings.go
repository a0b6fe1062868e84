package analysis

const (
	maxOpenings = 1 << 17
	// shortList is how many flows are worth trying one by one.
	shortList = 256
)

// openings indexes the first requests of unpaired flows by PSN, so that
// pairing thousands of QPs between two hosts does not take quadratic time.
type openings struct {
	flows map[opening][]*flow
	size  int
}

type opening struct {
	route *route
	psn   uint32
}

func (o *openings) add(f *flow, psn uint32) {
	if o.flows == nil || o.size == maxOpenings {
		o.flows, o.size = map[opening][]*flow{}, 0
	}
	key := opening{f.route, psn}
	o.flows[key] = append(o.flows[key], f)
	o.size++
}

// candidates returns the flows of a route that an answer with the PSN may be for.
func (o *openings) candidates(r *route, psn uint32) []*flow {
	key := opening{r, psn}
	if len(r.waiting) <= shortList || len(o.flows[key]) == 0 {
		return r.waiting
	}
	list := o.flows[key]
	for len(list) > shortList && (!list[0].waiting() || list[0].claimed > extend(list[0].next, psn)) {
		list = list[1:]
	}
	o.flows[key] = list
	return list[:min(len(list), shortList)]
}
