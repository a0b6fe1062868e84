package anonymize

import (
	"encoding/hex"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

func (a *Anonymizer) incident(in capfile.Incident) capfile.Incident {
	id, _ := a.incidentID(in.ID)
	return capfile.Incident{ID: id, Triggers: each(in.Triggers, a.trigger), Blind: reasons.keep(in.Blind), Forgotten: forgotten(in.Forgotten)}
}

// incidentID keeps the time, and replaces the hash of the host's directory and the policy.
func (a *Anonymizer) incidentID(id string) (string, bool) {
	stamp, _, _ := strings.Cut(id, "-")
	at, err := time.Parse(capfile.IDTimeLayout, stamp)
	if err != nil {
		return withheld, false
	}
	standIn := at.Format(capfile.IDTimeLayout) + "-" + hex.EncodeToString(a.hash("incident", id)[:4])
	a.given[Pair{"incident", standIn, id}] = struct{}{}
	return standIn, true
}

// title takes a file's comment, and reports whether it is the title of an incident.
func (a *Anonymizer) title(comment string) (string, bool) {
	rest, titled := strings.CutPrefix(comment, "Incident ")
	if id, text, _ := strings.Cut(rest, ": "); titled {
		if id, ok := a.incidentID(id); ok {
			in := capfile.Incident{ID: id, Triggers: []capfile.Trigger{a.trigger(capfile.Trigger{Text: text, Flow: flow.FindKey(text)})}}
			return in.Title(), true
		}
	}
	return "", false
}

func (a *Anonymizer) trigger(t capfile.Trigger) capfile.Trigger {
	key := flow.Key{Route: flow.Route{Src: a.flowAddr(t.Flow.Src), Dst: a.flowAddr(t.Flow.Dst)}, QPN: t.Flow.QPN, Source: t.Flow.Source}
	text, ok := a.triggerText(t.Text)
	if !ok {
		if text = "a trigger fired"; key != (flow.Key{}) {
			text += ": " + key.String()
		}
	}
	return capfile.Trigger{Time: t.Time, Text: text, Asked: t.Asked, Flow: key}
}

// triggerForms are the sentences of the daemon's triggers. Words in braces are the slots below.
var triggerForms = []string{
	"a snapshot was asked for",
	"{host} asked for this end",
	"counter {counter} rose from {count} to {count}",
	"counter {counter} of {port} rose from {count} to {count}",
	"a frame matched {filter}: {flow} {frame}",
	"a frame matched {filter}: a pause frame from {mac}",
	"a frame matched {filter}",
	"event {event}",
	"event {event}: {flow} {frame}",
	"event {event}: {flow} went from {elapsed} to {elapsed} at {clock}",
	"event {event}: the link of {port} went down",
	"event {event}: {qp} {failure}",
	"event {event}: a QP failed, by a fatal counter, and nothing shows which",
	"event {event}: a QP failed, by a fatal counter, and {qp} was closed at that time",
}

const (
	addressPattern = `(?:LID \d{1,5}|[0-9a-f.:]+)`
	qpnPattern     = `QP 0x[0-9a-f]{1,6}`
)

// slot is a part of a sentence that varies. One without replace stays as it is, so its pattern must allow nothing private.
type slot struct {
	pattern string
	replace func(a *Anonymizer, text string) string
}

var slots = map[string]slot{
	"count":   {pattern: `\d{1,20}`},
	"elapsed": {pattern: `\d+(?:\.\d)? [mu]?s`},
	"clock":   {pattern: `\d\d:\d\d:\d\d\.\d+ UTC`},
	"event":   {pattern: `stall|qp-error|cm-reject|fatal-nak|link|latency`},
	"failure": {pattern: `is in the error state after (?:a fatal NAK|an unanswered retry|a fatal counter)|was put in the error state by its device|` +
		`entered the error state on (?:an access error|an invalid request|a fatal error)`},
	"frame":   {pattern: framePattern()},
	"host":    {`.*`, func(*Anonymizer, string) string { return "another host" }},
	"counter": {`\S+`, func(a *Anonymizer, name string) string { return a.counter(name) }},
	"port":    {`.+?`, func(a *Anonymizer, name string) string { return a.port(name) }},
	"filter":  {`".*"`, (*Anonymizer).quotedFilter},
	"mac":     {`(?:[0-9a-f]{2}:){5}[0-9a-f]{2}`, (*Anonymizer).macText},
	"flow":    {addressPattern + ` -> ` + addressPattern + `(?: ` + qpnPattern + `)?`, (*Anonymizer).flowText},
	"qp":      {qpnPattern + ` of \S+(?: \(.*\))?(?: to \S+(?: ` + qpnPattern + `)?)?`, (*Anonymizer).qpText},
}

// framePattern matches what a trigger says of the frame that fired it.
func framePattern() string {
	anyOf := func(name func(n uint8) string) string {
		var names []string
		for n := range 256 {
			names = append(names, regexp.QuoteMeta(name(uint8(n))))
		}
		return "(?:" + strings.Join(names, "|") + ")"
	}
	return anyOf(func(n uint8) string { return roce.Opcode(n).String() }) + ` PSN \d{1,8}(?: ` + anyOf(func(n uint8) string { return roce.Syndrome(n).String() }) +
		`)?|CM ` + anyOf(func(n uint8) string { return roce.CMKind(n).String() }) + `|reject: ` + anyOf(func(n uint8) string { return roce.RejectReason(n).String() })
}

var triggerPatterns = sync.OnceValue(func() (patterns []*regexp.Regexp) {
	for _, form := range triggerForms {
		pattern := regexp.MustCompile(`\{(\w+)\}`).ReplaceAllStringFunc(form, func(name string) string {
			name = strings.Trim(name, "{}")
			return "(?P<" + name + ">" + slots[name].pattern + ")"
		})
		patterns = append(patterns, regexp.MustCompile("^"+pattern+"$"))
	}
	return patterns
})

// triggerText reports false for a text that has none of the forms.
func (a *Anonymizer) triggerText(text string) (string, bool) {
	for _, pattern := range triggerPatterns() {
		at := pattern.FindStringSubmatchIndex(text)
		if at == nil {
			continue
		}
		var out strings.Builder
		done := 0
		for i, name := range pattern.SubexpNames() {
			if replace := slots[name].replace; replace != nil {
				out.WriteString(text[done:at[2*i]] + replace(a, text[at[2*i]:at[2*i+1]]))
				done = at[2*i+1]
			}
		}
		return out.String() + text[done:], true
	}
	return "", false
}

func (a *Anonymizer) quotedFilter(quoted string) string {
	// Nothing weighs a trigger's filter, so it must not change what owners look like. A long one was cut, and ends in dots.
	defer func(before bool) { a.filtersByOwner = before }(a.filtersByOwner)
	return `"` + a.filter(strings.ReplaceAll(quoted[1:len(quoted)-1], "...", "@")) + `"`
}

func (a *Anonymizer) macText(text string) string {
	mac, _ := net.ParseMAC(text) // The pattern allows nothing else.
	return a.MAC(roce.MAC(mac)).String()
}

func (a *Anonymizer) addressText(text string) string {
	if digits, ok := strings.CutPrefix(text, "LID "); ok {
		if _, err := strconv.ParseUint(digits, 10, 16); err == nil {
			return text
		}
	} else if ip, err := netip.ParseAddr(text); err == nil {
		return a.ip(ip).String()
	}
	return withheld
}

func (a *Anonymizer) flowText(text string) string {
	route, _, _ := strings.Cut(text, " QP ")
	src, dst, _ := strings.Cut(route, " -> ")
	return a.addressText(src) + " -> " + a.addressText(dst) + text[len(route):]
}

var qpParts = regexp.MustCompile(`^(` + qpnPattern + `) of (\S+)(?: \(.*\))?(?: to (\S+)( ` + qpnPattern + `)?)?$`)

// qpText leaves out the owner, which the QP table has.
func (a *Anonymizer) qpText(text string) string {
	parts := qpParts.FindStringSubmatch(text)
	if text = parts[1] + " of " + a.device(parts[2]); parts[3] != "" {
		text += " to " + a.addressText(parts[3]) + parts[4]
	}
	return text
}
