package capfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// maxEvents bounds the triggers and the link outages that a reader keeps.
	maxEvents   = 1 << 12
	titlePrefix = "Incident "
)

// Incident is why the daemon saved a file. Its strings are not safe to print as they are.
type Incident struct {
	ID string `json:"id"`
	// Triggers has at least one, and starts with the one that opened the incident.
	Triggers []Trigger `json:"triggers"`
	// Blind is why the policy was not capturing at the end. Forgotten is what its recorder had no room for.
	Blind     string `json:"blind,omitzero"`
	Forgotten string `json:"forgotten,omitzero"`
}

// Trigger is something that fired.
type Trigger struct {
	Time time.Time `json:"time"`
	// Text says what fired, in one line.
	Text string `json:"text"`
	// Asked is set if a user or another host asked for the incident.
	Asked bool `json:"asked,omitzero"`
	// Flow is the one that fired, if any did.
	Flow flow.Key `json:"-"`
}

// IsRequest reports whether another host asked for this end of its own incident.
func (t *Trigger) IsRequest() bool { return strings.HasSuffix(t.Text, " asked for this end") }

// Title returns the comment that tells a person of the incident. It is written first, and the rest only at the end.
func (in *Incident) Title() string { return titlePrefix + in.ID + ": " + in.Triggers[0].Text }

// incidentOfTitle reads a Title. That is all there is in a file that was cut short, or written before triggers had a comment.
func incidentOfTitle(comment string) (Incident, bool) {
	rest, titled := strings.CutPrefix(comment, titlePrefix)
	id, text, _ := strings.Cut(rest, ": ")
	stamp, _, _ := strings.Cut(id, "-")
	at, err := time.Parse(IDTimeLayout, stamp)
	if !titled || err != nil {
		return Incident{}, false
	}
	asked := text == "a snapshot was asked for" || (&Trigger{Text: text}).IsRequest()
	return Incident{ID: id, Triggers: []Trigger{{Time: at, Text: text, Asked: asked, Flow: flow.FindKey(text)}}}, true
}

// LinkDown is a time for which a port had no link.
type LinkDown struct {
	// Port is an RDMA port or a netdev.
	Port string    `json:"port"`
	From time.Time `json:"from"`
	// To is zero if the link had not come back.
	To time.Time `json:"to,omitzero"`
	// InUse is set if the port had traffic or QPs, and Removed if its device went away.
	InUse   bool `json:"in_use"`
	Removed bool `json:"removed,omitzero"`
}

// AddIncident records the incident, as comments on the first interface's statistics.
func (w *Writer) AddIncident(in *Incident) {
	w.addClosing(annotation{kindIncident, []attribute{{"id", clip(in.ID, maxReason)}, {"blind", clip(in.Blind, maxReason)}, {"forgotten", clip(in.Forgotten, maxReason)}}})
	for _, t := range in.Triggers {
		c := annotation{kindTrigger, []attribute{{"time", formatTime(t.Time.UnixNano())}, {"text", clip(t.Text, maxNote)}, {"asked", strconv.FormatBool(t.Asked)}}}
		if t.Flow != (flow.Key{}) {
			c.Fields = append(c.Fields, attribute{"flow", t.Flow.String()})
		}
		w.addClosing(c)
	}
}

// AddLinksDown records link outages in the same way.
func (w *Writer) AddLinksDown(outages []LinkDown) {
	for _, down := range outages {
		c := annotation{kindLink, []attribute{{"port", clip(down.Port, maxReason)}, {"from", formatTime(down.From.UnixNano())},
			{"in_use", strconv.FormatBool(down.InUse)}, {"removed", strconv.FormatBool(down.Removed)}}}
		if !down.To.IsZero() {
			c.Fields = append(c.Fields, attribute{"to", formatTime(down.To.UnixNano())})
		}
		w.addClosing(c)
	}
}

func (w *Writer) addClosing(c annotation) {
	if w.format == Pcapng {
		w.closing = appendComment(w.closing, c.String())
	}
}

// incidents gathers Info.Incidents and Info.LinksDown.
type incidents struct {
	// current indexes the incident that trigger comments belong to, and titled is set while it has only the trigger of its title.
	current int
	titled  bool
	events  int
}

func (c *catalog) hasRoomForEvent() bool {
	if c.incidents.events++; c.incidents.events > maxEvents {
		c.warn(fmt.Sprintf("there are more than %d triggers and link outages: the later ones are left out", maxEvents))
	}
	return c.incidents.events <= maxEvents
}

func (c *catalog) addTitle(comment string) {
	if in, ok := incidentOfTitle(comment); ok && c.hasRoomForEvent() {
		c.info.Incidents = append(c.info.Incidents, in)
	}
}

// addEvent takes a comment of kindIncident, kindTrigger or kindLink.
func (c *catalog) addEvent(a annotation) error {
	state := &c.incidents
	switch {
	case !c.hasRoomForEvent():
	case a.Kind == kindIncident:
		state.current = slices.IndexFunc(c.info.Incidents, func(in Incident) bool { return in.ID == a.Value("id") })
		if state.titled = state.current >= 0; state.titled {
			in := &c.info.Incidents[state.current]
			in.Blind, in.Forgotten = a.Value("blind"), a.Value("forgotten")
		}
	case a.Kind == kindTrigger:
		at, err := time.Parse(timeLayout, a.Value("time"))
		if err != nil {
			return invalidField(a, "time")
		}
		if state.current < 0 || state.current >= len(c.info.Incidents) {
			return nil
		}
		in := &c.info.Incidents[state.current]
		if state.titled {
			in.Triggers, state.titled = nil, false
		}
		in.Triggers = append(in.Triggers, Trigger{at, a.Value("text"), a.Value("asked") == "true", flow.FindKey(a.Value("flow"))})
	default:
		from, err := time.Parse(timeLayout, a.Value("from"))
		if err != nil {
			return invalidField(a, "from")
		}
		to, _ := time.Parse(timeLayout, a.Value("to")) // It is absent if the link had not come back.
		c.addLinkDown(LinkDown{a.Value("port"), from, to, a.Value("in_use") == "true", a.Value("removed") == "true"})
	}
	return nil
}

// addLinkDown keeps one of an outage that several files tell of.
func (c *catalog) addLinkDown(down LinkDown) {
	i := slices.IndexFunc(c.info.LinksDown, func(known LinkDown) bool { return known.Port == down.Port && known.From.Equal(down.From) })
	switch {
	case i < 0:
		c.info.LinksDown = append(c.info.LinksDown, down)
	case !down.To.IsZero():
		c.info.LinksDown[i] = down
	}
}
