package finding

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
)

const (
	// MaxListed is how many findings of one kind and severity are listed.
	MaxListed = 1000
	// maxPending findings wait for the end of the capture. More are reviewed with what is known by then.
	maxPending = 1 << 13
)

// Collector runs the rules on what an Analyzer observes. Every finding is judged before the list is cut to its limit.
type Collector struct {
	// Analyzer must be set before the first frame.
	Analyzer *conn.Analyzer
	Info     *capfile.Info
	// Keep, unless it is nil, sees every finding, and leaves out those that it returns false for. It first sees each slow route alone.
	Keep func(*Finding) bool
	// Incident, unless it is nil, takes the place of the one that Info tells of.
	Incident *capfile.Incident

	pending []*Finding
	classes map[class][]*Finding
	list    List
	traffic traffic
}

type class struct {
	kind     Kind
	severity conn.Severity
}

// NewCollector returns a Collector for the capture that info describes.
func NewCollector(info *capfile.Info) *Collector {
	return &Collector{Info: info, classes: map[class][]*Finding{}, list: List{omitted: map[class]uint64{}}}
}

// Observe runs the rules on one piece of evidence.
func (c *Collector) Observe(o *conn.Observation) {
	c.traffic.note(o)
	for _, r := range rules {
		if r.on != o.Event {
			continue
		}
		if f := r.judge(o); f != nil {
			if o.Event == conn.FlowClosed {
				f.lasted = o.Flow.Last().Time - f.at.Time
			}
			f.failure = failureOf(f, o)
			f.share = shareOf(o, f)
			c.Add(o.Sender(), f)
		}
	}
}

// Add takes a finding.
func (c *Collector) Add(about conn.Sender, f *Finding) {
	if f.About = about; f.opposite {
		f.About = about.Opposite()
	}
	if f.at.Frame != 0 {
		f.Time = time.Unix(0, c.Analyzer.WallTime(f.at.Time)).UTC()
		f.end = f.Time.Add(time.Duration(max(f.lasted, 0)))
	}
	f.Frames = slices.Compact(slices.Sorted(slices.Values(f.Frames)))
	if _, ok := f.Evidence.(reviewed); !ok {
		c.keep(f)
	} else if c.pending = append(c.pending, f); len(c.pending) == maxPending {
		c.review()
	}
}

func (c *Collector) review() {
	capture := &capture{filtersOf(c.Info), c.Analyzer.Loss(), c.Analyzer.Cuts(), c.traffic.holes, c.list.own}
	for _, f := range c.pending {
		if evidence, ok := f.Evidence.(reviewed); ok && evidence.review(f, capture) {
			c.keep(f)
		} else {
			f.About.Release()
		}
	}
	c.pending = nil
}

func (c *Collector) keep(f *Finding) {
	if c.Keep != nil {
		if f.identify(); !c.Keep(f) {
			f.About.Release()
			return
		}
	}
	f.About.Worsen(f.Severity)
	key := class{f.Kind, f.Severity}
	if c.classes[key] = append(c.classes[key], f); len(c.classes[key]) == 2*MaxListed {
		c.cut(key)
	}
}

// cut keeps the first findings of a class, and in the last place the one that is nearest to the trigger.
func (c *Collector) cut(key class) {
	all := c.classes[key]
	slices.SortStableFunc(all, func(x, y *Finding) int { return cmp.Compare(x.firstFrame(), y.firstFrame()) })
	if len(all) <= MaxListed {
		return
	}
	if in := c.incident(); in != nil {
		slices.SortStableFunc(all[MaxListed-1:], func(x, y *Finding) int { return nearer(x, y, in.Triggers[0].Time) })
	}
	for _, f := range all[MaxListed:] {
		c.list.leaveOut(f)
		f.About.Release()
	}
	c.list.omitted[key] += uint64(len(all) - MaxListed)
	c.classes[key] = slices.Delete(all, MaxListed, len(all))
}

// incident returns the one that the capture is of, or nil. A merge of several is about none in particular.
func (c *Collector) incident() *capfile.Incident {
	if c.Incident == nil && len(c.Info.Incidents) == 1 {
		return &c.Info.Incidents[0]
	}
	return c.Incident
}

// Finish runs the rules for the whole capture, and returns the list. The result gains the connections that the list names.
func (c *Collector) Finish(r *conn.Result) List {
	c.list.own = newWitness(r, c.Info, c.Analyzer.QPs(), &c.traffic)
	c.Observe(&conn.Observation{Event: conn.CaptureEnded, Result: r, Loss: c.Analyzer.Loss()})
	for _, f := range captureFindings(r, c.Keep) {
		c.Add(conn.Sender{}, f)
	}
	c.review()
	var named []*conn.Connection
	for key := range c.classes {
		c.cut(key)
		for _, f := range c.classes[key] {
			c.list.Findings = append(c.list.Findings, *f)
		}
	}
	c.list.sort()
	for i := range c.list.Findings {
		if connection, _ := c.list.Findings[i].About.Connection(); connection != nil {
			named = append(named, connection)
		}
	}
	r.List(named...)
	for i := range c.list.Findings {
		c.list.Findings[i].identify()
	}
	c.list.filters, c.list.Incident, c.list.qps = filtersOf(c.Info), c.incident(), c.Info.QPs
	return c.list
}
