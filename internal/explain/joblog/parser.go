package joblog

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	// maxApart is how many lines of other processes may come between two of one error.
	maxApart = 1024
	// maxKnown bounds the processes, tasks and addresses that are remembered.
	maxKnown = 1 << 15
	// maxText bounds Clue.Text, and what is read as a line's prefix.
	maxText = 512
	// dmesg makes its dates from the uptime, which drifts from the clock.
	dmesgPrecision = time.Minute
)

// A parser turns lines into clues.
type parser struct {
	now        time.Time
	neighbours neighbours
	processes  map[processKey]*process
	// hostOfTask and hostOfAddress have what any line has given away. An address that two hosts have is under "".
	hostOfTask    map[string]string
	hostOfAddress map[netip.Addr]string
	// recent are the errors that more lines may still join, in order. openUntil is the last line that could.
	recent             []*entry
	openUntil          int
	primary, secondary kept
	errors             int
	found              []int
}

func newParser(now time.Time) *parser {
	return &parser{
		now: now, neighbours: neighbours{now: now},
		processes: map[processKey]*process{}, hostOfTask: map[string]string{}, hostOfAddress: map[netip.Addr]string{},
		primary:   kept{repeatWithin: 5 * time.Second, latest: map[errorKey]*entry{}},
		secondary: kept{repeatWithin: time.Minute, latest: map[errorKey]*entry{}},
	}
}

func (p *parser) add(number int, raw []byte) {
	p.neighbours.see(raw)
	var line string
	if mayHideMarker(raw) {
		line = clean(raw)
		raw = []byte(line)
	}
	p.found, _ = findForms(raw, p.found[:0])
	for _, i := range p.found {
		f := &forms[i]
		if f.role == addition && number > p.openUntil {
			continue
		}
		if line == "" {
			line = clean(raw)
		}
		if said, subject, start, ok := f.read(line); ok {
			from := 0
			if start > maxText {
				from = start - maxText/2
			}
			said.Line = number
			p.take(f, &said, subject, line[from:start], line[from:])
			return
		}
	}
}

// take files what a line has said. head is the part of the line before its form.
func (p *parser) take(f *form, said *Clue, subject, head, line string) {
	prefix := readPrefix(head, p.now)
	key := processKey{subject, prefix.task, prefix.host, prefix.pid}
	proc := p.processes[key]
	if proc == nil {
		proc, key.subject = &process{}, strings.Clone(subject)
		remember(p.processes, key, proc)
	}
	if prefix.task != "" && prefix.host != "" {
		remember(p.hostOfTask, prefix.task, prefix.host)
	}
	said.complete(&Clue{Host: prefix.host, PID: prefix.pid})
	said.complete(&Clue{Host: p.hostOfTask[prefix.task]})
	p.noteAddresses(said)

	open := proc.open
	if last := len(p.recent) - 1; f.role == addition && key == (processKey{subject: subject}) && open == nil && last >= 0 {
		// A break in the line has parted it from its prefix.
		if e := p.recent[last]; e.Program == f.program && e.forms[0].opens {
			open = e
		}
	}
	switch {
	case f.role == setup && f.learn != nil:
		f.learn(proc, said)
		proc.informEarly()
	case f.role == setup:
		proc.learn(said)
	case f.role != failure && open != nil && !open.committed && said.Line-open.Line <= maxApart && !slices.Contains(open.forms, f) && !open.contradicts(said):
		open.complete(said)
		open.forms = append(open.forms, f)
	case f.role != addition:
		e := &entry{Clue: *said, forms: []*form{f}, quoted: f.quoted && prefix.pid == 0}
		proc.inform(e)
		e.Text = strings.Clone(strings.ToValidUTF8(strings.TrimSpace(line[:min(len(line), len(head)+maxText)]), ""))
		p.date(e, &prefix, line[len(head):])
		if proc.open = nil; f.opens {
			proc.open, p.openUntil = e, e.Line+maxApart
		}
		if p.recent = append(p.recent, e); len(p.recent) > maxApart {
			p.commit()
		}
	}
}

// remember forgets all else when the table is full. That costs later errors some context, and nothing more.
func remember[K comparable, V any](table map[K]V, key K, value V) {
	if len(table) == maxKnown {
		clear(table)
	}
	table[key] = value
}

func (p *parser) noteAddresses(said *Clue) {
	for _, addr := range []netip.Addr{said.Local.Socket, said.Local.Address} {
		if !addr.IsValid() || addr.IsLoopback() || said.Host == "" {
			continue
		}
		if host, known := p.hostOfAddress[addr]; known && host != said.Host {
			p.hostOfAddress[addr] = ""
		} else if len(p.hostOfAddress) < maxKnown {
			p.hostOfAddress[addr] = said.Host
		}
	}
}

// date gives an error the time of its line, or else the gap that it is in.
func (p *parser) date(e *entry, prefix *prefix, message string) {
	s := prefix.stamp
	if s.time.IsZero() && prefix.uptime == 0 {
		// A log in JSON may have its time after the message.
		if later, ok := findStamp(message[:min(len(message), maxMessage)], p.now, false); ok && !later.dateAssumed {
			s = later
		}
	}
	switch {
	case !s.time.IsZero():
		if e.setTime(s); e.forms[0].kernel && prefix.host == "" {
			e.Precision = dmesgPrecision
		}
	case prefix.uptime != 0:
		e.Uptime = prefix.uptime
	default:
		e.gap = p.neighbours.gap()
	}
}

// commit takes the oldest of the recent errors as whole.
func (p *parser) commit() {
	e := p.recent[0]
	p.recent, e.committed = p.recent[1:], true
	if p.errors++; e.Secondary {
		p.secondary.add(e)
	} else {
		p.primary.add(e)
	}
}

func (p *parser) finish() *Log {
	for len(p.recent) > 0 {
		p.commit()
	}
	log := &Log{Clues: append(append([]Clue{}, p.primary.clues()...), p.secondary.clues()...), Errors: p.errors, LeftOut: p.primary.leftOut + p.secondary.leftOut}
	for i := range log.Clues {
		remote := &log.Clues[i].Remote
		*remote = remote.or(End{Host: p.hostOfAddress[remote.Socket]}).or(End{Host: p.hostOfAddress[remote.Address]})
	}
	return log
}
