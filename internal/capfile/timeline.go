package capfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// MaxTimelineSeconds lets the longest series fit in one option.
	MaxTimelineSeconds = 2048
	// timelineCommentBytes is where a comment is ended. One more series still fits in its option.
	timelineCommentBytes = 16 << 10
	// A reader keeps this many series and values of all timelines together.
	maxTimelineSeries, maxTimelineValues = 1 << 16, 1 << 21
)

// Timeline is how a port's counters, link and traffic with each peer moved, second by second. Its strings are not safe to print as they are.
type Timeline struct {
	// Port is an RDMA port, or a netdev that has none.
	Port string `json:"port"`
	// Start is when the first of the Seconds began.
	Start   time.Time `json:"start"`
	Seconds int       `json:"seconds"`
	// LinkDown is 1 for a second at whose end the link was down, or the device away.
	LinkDown PerSecond        `json:"link_down"`
	Series   []TimelineSeries `json:"series"`
	// Peers and Slowdowns come from the frames that the policy selected. The counts are of those that there was no room for.
	Peers            []PeerSeries `json:"peers,omitempty"`
	PeersOmitted     uint64       `json:"peers_omitted,omitzero"`
	Slowdowns        []Slowdown   `json:"slowdowns,omitempty"`
	SlowdownsOmitted uint64       `json:"slowdowns_omitted,omitzero"`
}

// TimelineSeries is how far one counter rose in each second. A rise that follows unknown seconds may belong to them too.
type TimelineSeries struct {
	// Of is the RDMA port or the netdev that has the counter.
	Of    string `json:"of"`
	Name  string `json:"name"`
	Class string `json:"class"`
	// Priority is nil unless the counter is for one priority.
	Priority *int `json:"priority,omitzero"`
	PerSecond
}

// PerSecond has a value for each second of a timeline. Values starts at the second From, and all other seconds are 0.
type PerSecond struct {
	From   int            `json:"from"`
	Values []packet.Count `json:"values"`
}

// Trimmed returns the PerSecond that has these values for a timeline's seconds. It keeps none of the slice.
func Trimmed(values []packet.Count) PerSecond {
	from, to := 0, len(values)
	for to > 0 && values[to-1] == packet.Exactly(0) {
		to--
	}
	for from < to && values[from] == packet.Exactly(0) {
		from++
	}
	return PerSecond{from, append([]packet.Count{}, values[from:to]...)}
}

// At returns the value of a second.
func (p PerSecond) At(second int) packet.Count {
	if i := second - p.From; i >= 0 && i < len(p.Values) {
		return p.Values[i]
	}
	return packet.Exactly(0)
}

// Total sums the values that are known.
func (p PerSecond) Total() (sum uint64) {
	for _, value := range p.Values {
		if value.Known {
			sum += value.N
		}
	}
	return sum
}

// AddTimelines records timelines of up to MaxTimelineSeconds, as comments on the first interface's statistics.
func (w *Writer) AddTimelines(timelines ...Timeline) {
	if w.format != Pcapng {
		return
	}
	for i := range timelines {
		timelines[i].eachComment(func(c annotation, values uint64) {
			if len(w.closing) >= maxCounterBytes {
				w.samplesOmitted += values
				return
			}
			w.addClosing(c)
			w.samples += values
		})
	}
}

// Size is about how many bytes the timeline adds to a file.
func (t *Timeline) Size() (size int64) {
	t.eachComment(func(c annotation, _ uint64) { size += int64(4 + padded(len(c.String()))) })
	return size
}

// eachComment visits the comments that hold the timeline, each with the number of its values.
func (t *Timeline) eachComment(visit func(c annotation, values uint64)) {
	if t.Seconds == 0 {
		return
	}
	head := []attribute{{"port", clip(t.Port, maxReason)}, {"start", formatTime(t.Start.UnixNano())}, {"seconds", strconv.Itoa(t.Seconds)}}
	c := annotation{kindTimeline, append(slices.Clone(head), attribute{"link_down", t.LinkDown.encode(t.Seconds)})}
	size, values := len(c.Value("link_down")), t.Seconds
	for _, s := range t.Series {
		if size >= timelineCommentBytes {
			visit(c, uint64(values))
			c, size, values = annotation{kindTimeline, slices.Clone(head)}, 0, 0
		}
		fields := []attribute{{"name", clip(s.Name, maxReason)}, {"of", clip(s.Of, maxReason)}, {"class", clip(s.Class, maxReason)}}
		if s.Priority != nil {
			fields = append(fields, attribute{"priority", strconv.Itoa(*s.Priority)})
		}
		fields = append(fields, attribute{"rises", s.encode(t.Seconds)})
		c.Fields = append(c.Fields, fields...)
		size, values = size+len(annotation{Fields: fields}.String()), values+t.Seconds
	}
	visit(c, uint64(values))
	t.eachPeerComment(head, visit)
}

// encode gives a value for each second, with N*VALUE for a run and ? for what is unknown.
func (p PerSecond) encode(seconds int) string {
	var words []string
	for second := 0; second < seconds; {
		value, run := p.At(second), 1
		for second+run < seconds && p.At(second+run) == value {
			run++
		}
		word := "?"
		if value.Known {
			word = value.String()
		}
		if run > 1 {
			word = strconv.Itoa(run) + "*" + word
		}
		words, second = append(words, word), second+run
	}
	return strings.Join(words, " ")
}

func decodePerSecond(text string, seconds int) (_ PerSecond, ok bool) {
	values := make([]packet.Count, 0, seconds)
	for word := range strings.FieldsSeq(text) {
		times, word, repeated := strings.Cut(word, "*")
		if !repeated {
			times, word = "1", times
		}
		run, err := strconv.Atoi(times)
		if err != nil || run < 1 || run > seconds-len(values) {
			return PerSecond{}, false
		}
		var value packet.Count
		if word != "?" {
			if value.N, err = strconv.ParseUint(word, 10, 64); err != nil {
				return PerSecond{}, false
			}
			value.Known = true
		}
		for range run {
			values = append(values, value)
		}
	}
	return Trimmed(values), len(values) == seconds
}

// timelines gathers Info.Timelines.
type timelines struct {
	// index finds a timeline in Info.Timelines, and has and peers find its series, since several files may hold the same.
	index  map[timelineKey]int
	has    map[seriesKey]bool
	peers  map[peerKey]int
	values int
}

type timelineKey struct {
	port    string
	start   int64
	seconds int
}

type seriesKey struct {
	timeline int
	of, name string
}

// addTimeline takes a comment of kindTimeline.
func (c *catalog) addTimeline(a annotation) error {
	start, err := time.Parse(timeLayout, a.Value("start"))
	if err != nil {
		return invalidField(a, "start")
	}
	seconds, err := strconv.Atoi(a.Value("seconds"))
	if err != nil || seconds < 1 || seconds > MaxTimelineSeconds {
		return invalidField(a, "seconds")
	}
	key := timelineKey{strings.Clone(a.Value("port")), start.UnixNano(), seconds}
	var series TimelineSeries
	for _, field := range a.Fields {
		switch field.Key {
		case "name":
			series = TimelineSeries{Name: strings.Clone(field.Value)}
		case "of":
			series.Of = strings.Clone(field.Value)
		case "class":
			series.Class = strings.Clone(field.Value)
		case "priority":
			priority, err := strconv.Atoi(field.Value)
			if err != nil {
				return invalidField(a, field.Key)
			}
			series.Priority = &priority
		case "link_down", "rises":
			if !c.hasRoomForSeries() {
				return nil
			}
			values, ok := decodePerSecond(field.Value, seconds)
			if !ok {
				return invalidField(a, field.Key)
			}
			if series.PerSecond = values; field.Key == "link_down" {
				c.beginTimeline(key, values)
			} else {
				c.addSeries(key, series)
			}
		}
	}
	return c.addPeerComment(key, a)
}

func (c *catalog) hasRoomForSeries() bool {
	if len(c.timelines.index)+len(c.timelines.has)+len(c.timelines.peers) < maxTimelineSeries && c.timelines.values < maxTimelineValues {
		return true
	}
	c.warn(fmt.Sprintf("the timelines have more than %d series or %d values: the later ones are left out", maxTimelineSeries, maxTimelineValues))
	return false
}

func (c *catalog) beginTimeline(key timelineKey, linkDown PerSecond) {
	if _, known := c.timelines.index[key]; known {
		return
	}
	put(&c.timelines.index, key, len(c.info.Timelines))
	c.timelines.values += len(linkDown.Values)
	c.info.Timelines = append(c.info.Timelines, Timeline{Port: key.port, Start: time.Unix(0, key.start).UTC(), Seconds: key.seconds,
		LinkDown: linkDown, Series: []TimelineSeries{}})
}

// addSeries passes over a series whose timeline's first comment is missing.
func (c *catalog) addSeries(key timelineKey, series TimelineSeries) {
	i, known := c.timelines.index[key]
	if name := (seriesKey{i, series.Of, series.Name}); known && !c.timelines.has[name] {
		put(&c.timelines.has, name, true)
		c.timelines.values += len(series.Values)
		c.info.Timelines[i].Series = append(c.info.Timelines[i].Series, series)
	}
}
