package capread

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// The most that Info keeps, so that memory does not grow with a file's length.
const (
	maxInterfaces   = math.MaxUint16
	maxDescriptions = 64 << 20 // bytes, of all interfaces
	maxGaps         = 1 << 16
	maxQPs          = 1 << 17
	maxCounters     = 1 << 14
	maxSamples      = 1 << 20
	maxCommentBytes = 1 << 20
	maxWarnings     = 100
)

// catalog gathers the Info of all files.
type catalog struct {
	info Info
	// keys has each interface's description, and idle the interfaces that no open section has.
	keys     []string
	idle     map[string][]uint16
	keyBytes int

	// lostOn is the loss of each interface, in the sections that have ended.
	lostOn                    []packet.Count
	lossUnknown, lossUnplaced bool
	unsupported               map[packet.LinkType]uint64

	// latestQP indexes Info.QPs, and counters Info.Counters.
	latestQP              map[qpName]int
	counters              map[[2]string]int
	samples, commentBytes int
	comments              map[string]bool
}

type qpName struct {
	device string
	lqpn   uint32
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (c *catalog) warn(text string) {
	switch warnings := c.info.Warnings; {
	case len(warnings) > maxWarnings || slices.Contains(warnings, text):
	case len(warnings) == maxWarnings:
		c.info.Warnings = append(c.info.Warnings, "further warnings are left out")
	default:
		c.info.Warnings = append(c.info.Warnings, text)
	}
}

// claim returns the index of an interface that is the caller's alone until release.
func (c *catalog) claim(i Interface) (uint16, error) {
	key := fmt.Sprintf("%q %q %d %q %q %d %t", i.Name, i.Source, i.Link, i.Notes, i.Filter, i.Snap, i.Rocecap)
	if idle := c.idle[key]; len(idle) > 0 {
		c.idle[key] = idle[1:]
		return idle[0], nil
	}
	if c.keyBytes += len(key); len(c.keys) == maxInterfaces || c.keyBytes > maxDescriptions {
		return 0, corruption(fmt.Sprintf("there are more than %d interfaces, or %d MiB of their descriptions", maxInterfaces, maxDescriptions>>20))
	}
	c.keys = append(c.keys, key)
	c.info.Interfaces = append(c.info.Interfaces, i)
	c.lostOn = append(c.lostOn, packet.Exactly(0))
	return uint16(len(c.keys) - 1), nil
}

func (c *catalog) release(l *link, lost packet.Count) {
	key := c.keys[l.index]
	put(&c.idle, key, append(c.idle[key], l.index))
	c.lostOn[l.index] = plus(c.lostOn[l.index], lost)
	c.lossUnplaced = c.lossUnplaced || lost.N != l.loss.placed
}

func (c *catalog) countUnsupported(link packet.LinkType, n uint64) {
	put(&c.unsupported, link, c.unsupported[link]+n)
}

func (c *catalog) addGap(gap packet.Gap) {
	c.lossUnplaced = true
	if len(c.info.Gaps) < maxGaps {
		c.info.Gaps = append(c.info.Gaps, gap)
		return
	}
	widen(&c.info.Gaps[maxGaps-1], gap)
	c.warn(fmt.Sprintf("the capture has more than %d gaps: the later ones count as one", maxGaps))
}

func widen(last *packet.Gap, gap packet.Gap) {
	last.From, last.To = min(last.From, gap.From), max(last.To, gap.To)
	last.Frames, last.Reason = plus(last.Frames, gap.Frames), "several reasons"
}

// addQPs leaves out an entry that repeats the last, as each rotated file starts with the whole table.
func (c *catalog) addQPs(qps []packet.QP) {
	for _, qp := range qps {
		name := qpName{qp.Device, qp.LQPN}
		if latest, ok := c.latestQP[name]; ok && sameQP(&c.info.QPs[latest], &qp) {
			continue
		}
		if len(c.info.QPs) == maxQPs {
			c.warn(fmt.Sprintf("the QP table has more than %d entries: the later ones are not listed", maxQPs))
			return
		}
		put(&c.latestQP, name, len(c.info.QPs))
		c.info.QPs = append(c.info.QPs, qp)
	}
}

func sameQP(a, b *packet.QP) bool {
	return a.Port == b.Port && a.RQPN == b.RQPN && a.Type == b.Type && a.State == b.State &&
		a.Local == b.Local && a.Peer == b.Peer && a.Owner == b.Owner && slices.Equal(a.PortGIDs, b.PortGIDs)
}

func (c *catalog) addCounter(counter capfile.Counter) {
	name := [2]string{counter.Port, counter.Name}
	index, ok := c.counters[name]
	if c.samples+len(counter.Samples) > maxSamples || !ok && len(c.info.Counters) == maxCounters {
		c.warn(fmt.Sprintf("there are more than %d counters or %d samples: the later ones are left out", maxCounters, maxSamples))
		return
	}
	c.samples += len(counter.Samples)
	if ok {
		c.info.Counters[index].Samples = append(c.info.Counters[index].Samples, counter.Samples...)
		return
	}
	put(&c.counters, name, len(c.info.Counters))
	c.info.Counters = append(c.info.Counters, counter)
}

func (c *catalog) addComment(text string) {
	if c.comments[text] {
		return
	}
	if c.commentBytes+len(text) > maxCommentBytes {
		c.warn(fmt.Sprintf("the files' comments exceed %d MiB: the later ones are left out", maxCommentBytes>>20))
		return
	}
	c.commentBytes += len(text)
	put(&c.comments, text, true)
	c.info.Comments = append(c.info.Comments, text)
}

// conclude fills in what only the end can tell.
func (c *catalog) conclude() {
	total := packet.Count{Known: !c.lossUnknown && len(c.lostOn) > 0}
	for i, lost := range c.lostOn {
		c.info.Interfaces[i].Dropped = lost
		total = plus(total, lost)
	}
	c.info.Dropped, c.info.LossIsPlaced = total, total.Known && !c.lossUnplaced
	for i := range c.info.Counters {
		samples := &c.info.Counters[i].Samples
		slices.SortStableFunc(*samples, func(a, b capfile.Sample) int { return cmp.Compare(a.Time, b.Time) })
		*samples = slices.Compact(*samples)
	}
	for _, link := range slices.Sorted(maps.Keys(c.unsupported)) {
		c.warn(fmt.Sprintf("%s of link type %d cannot be decoded: rocecap reads Ethernet, Linux cooked, raw IP, ERF and InfiniBand",
			frames(c.unsupported[link]), link))
	}
}

func (n *News) any() bool { return len(n.Gaps)+len(n.QPs) > 0 }

// take moves other's news to n. Past the limits, which Warnings then tells of, gaps merge and QPs are left out.
func (n *News) take(other *News) {
	for _, gap := range other.Gaps {
		if len(n.Gaps) < maxGaps {
			n.Gaps = append(n.Gaps, gap)
		} else {
			widen(&n.Gaps[maxGaps-1], gap)
		}
	}
	n.QPs = append(n.QPs, other.QPs[:min(len(other.QPs), maxQPs-len(n.QPs))]...)
	*other = News{}
}
