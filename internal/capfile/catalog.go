package capfile

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// The most that Info keeps, so that memory does not grow with a file's length.
const (
	maxInterfaces   = math.MaxUint16
	maxDescriptions = 64 << 20 // bytes, of all interfaces
	maxGaps         = 1 << 16
	maxListedQPs    = 1 << 17
	maxCounters     = 1 << 14
	maxSamples      = 1 << 20
	maxCommentBytes = 1 << 20
	maxWarnings     = 100
)

// catalog gathers the Info of all files.
type catalog struct {
	info  Info
	parts []Part
	// skipsComments is set for a reading that wants only the frames.
	skipsComments bool
	// keys has each interface's description, and idle the interfaces that no open section has.
	keys     []string
	idle     map[string][]uint16
	keyBytes int
	// ofHost finds a Host's interfaces, both by their description and by their name alone.
	ofHost map[[2]string]uint16

	// lostOn is the loss of each interface, in the sections that have ended.
	lostOn                    []packet.Count
	lossUnknown, lossUnplaced bool
	// countedTwice is the part of lostOn that several Shared files tell of.
	countedTwice map[uint16]uint64
	unsupported  map[packet.LinkType]uint64

	// qps becomes Info.QPs. It drops repeats, as each rotated file starts with the whole table.
	qps   qp.Table
	table knownTable
	// counters indexes Info.Counters.
	counters              map[[2]string]int
	samples, commentBytes int
	comments              map[string]bool
	incidents             incidents
	timelines             timelines
	holes                 holes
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

// claim returns the index of an interface that is the caller's alone until release. The files of a host share the first
// interface of each name, since a retry that came on another interface would be taken for a copy.
func (c *catalog) claim(i Interface, host string) (uint16, error) {
	name := fmt.Sprintf("%q %q %d", i.Name, i.Source, i.Link)
	key := fmt.Sprintf("%s %q %q %d %t", name, i.Notes, i.Filter, i.Snap, i.Rocecap)
	if host == "" {
		if idle := c.idle[key]; len(idle) > 0 {
			c.idle[key] = idle[1:]
			return idle[0], nil
		}
		return c.addInterface(key, i)
	}
	if index, ok := c.ofHost[[2]string{host, key}]; ok {
		return index, nil
	}
	index, err := c.addInterface(key, i)
	if err != nil {
		return 0, err
	}
	if first, ok := c.ofHost[[2]string{host, name}]; ok {
		index = first
	}
	put(&c.ofHost, [2]string{host, name}, index)
	put(&c.ofHost, [2]string{host, key}, index)
	return index, nil
}

func (c *catalog) addInterface(key string, i Interface) (uint16, error) {
	if c.keyBytes += len(key); len(c.keys) == maxInterfaces || c.keyBytes > maxDescriptions {
		return 0, corruption(fmt.Sprintf("there are more than %d interfaces, or %d MiB of their descriptions", maxInterfaces, maxDescriptions>>20))
	}
	c.keys = append(c.keys, key)
	c.info.Interfaces = append(c.info.Interfaces, i)
	c.lostOn = append(c.lostOn, packet.Exactly(0))
	return uint16(len(c.keys) - 1), nil
}

func (c *catalog) release(l *link, lost packet.Count, host string) {
	if key := c.keys[l.index]; host == "" {
		put(&c.idle, key, append(c.idle[key], l.index))
	}
	c.lostOn[l.index] = plus(c.lostOn[l.index], lost)
	c.lossUnplaced = c.lossUnplaced || lost.N != l.loss.placed
}

func (c *catalog) countUnsupported(link packet.LinkType, n uint64) {
	put(&c.unsupported, link, c.unsupported[link]+n)
}

// hasGap reports whether another Shared file has lately told of the gap, and then counts its frames as told twice.
func (c *catalog) hasGap(gap packet.Gap) bool {
	const lately = 1024
	if !slices.Contains(c.info.Gaps[max(0, len(c.info.Gaps)-lately):], gap) {
		return false
	}
	put(&c.countedTwice, gap.Interface, c.countedTwice[gap.Interface]+gap.Frames.N)
	return true
}

func (c *catalog) addGap(gap packet.Gap) {
	c.lossUnplaced = true
	if len(c.info.Gaps) == maxGaps {
		c.warn(fmt.Sprintf("the capture has more than %d gaps: the later ones count as one", maxGaps))
	}
	c.info.Gaps = appendGap(c.info.Gaps, gap, maxGaps)
}

func (c *catalog) addCounter(counter Counter) {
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
	c.addTitle(text)
}

// conclude fills in what is known only once all files have ended.
func (c *catalog) conclude() {
	total := packet.Count{Known: !c.lossUnknown && len(c.lostOn) > 0}
	for i, lost := range c.lostOn {
		lost.N -= min(lost.N, c.countedTwice[uint16(i)])
		c.info.Interfaces[i].Dropped = lost
		total = plus(total, lost)
	}
	c.info.Dropped, c.info.LossIsPlaced = total, total.Known && !c.lossUnplaced
	c.info.QPs = c.qps.Drain()
	if n := c.qps.Forgotten(); n > 0 {
		c.warn(fmt.Sprintf("the QP table has more than %d entries: %d earlier ones are not listed", maxListedQPs, n))
	}
	for i := range c.info.Counters {
		samples := &c.info.Counters[i].Samples
		slices.SortStableFunc(*samples, func(a, b Sample) int { return cmp.Compare(a.Time, b.Time) })
		*samples = slices.Compact(*samples)
	}
	for _, link := range slices.Sorted(maps.Keys(c.unsupported)) {
		c.warn(fmt.Sprintf("%s of link type %d cannot be decoded: rocecap reads Ethernet, Linux cooked, raw IP, ERF and InfiniBand",
			text.Count(c.unsupported[link], "frame"), link))
	}
}

// move appends from to to, and empties it.
func (c *catalog) move(to, from *Metadata) {
	for _, gap := range from.Gaps {
		to.Gaps = appendGap(to.Gaps, gap, maxGaps)
	}
	room := maxWaitingQPs - len(to.QPs)
	if len(from.QPs) > room {
		c.warn(fmt.Sprintf("more than %d QPs come between two frames: the later ones are left out, so owners may be missing", maxWaitingQPs))
	}
	to.QPs = append(to.QPs, from.QPs[:min(len(from.QPs), room)]...)
	*from = Metadata{}
}
