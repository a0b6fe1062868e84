package describe

import "github.com/rocecap/rocecap/roce"

// AppendPauseLine is AppendLine for a pause frame.
func AppendPauseLine(dst []byte, p *roce.Pause) []byte {
	l := line(p.Src.Append(append(dst, "pfc "...))).vlans(p.VLANs[:p.VLANCount])
	switch {
	case p.WholeLink:
		l = l.word("802.3x").word("link").quanta(p.Quanta[0])
	case p.Enabled == 0:
		l = l.word("no priority")
	default:
		for priority, quanta := range p.Quanta {
			if p.Names(priority) {
				l = l.decimal("priority", uint64(priority)).quanta(quanta)
			}
		}
	}
	if p.Wrapper.Kind != 0 {
		return l.wrapper(p.Wrapper)
	}
	return l
}

func (l line) quanta(n uint16) line {
	if n == 0 {
		return l.word("resume")
	}
	return l.decimal("pause", uint64(n)).word("quanta")
}

// AppendPauseJSON is AppendJSON for a pause frame.
func AppendPauseJSON(dst []byte, p *roce.Pause) []byte {
	m := append(members(p.Src.Append(append(members(dst).text("version", "pfc").key("src"), '"'))), '"')
	if p.WholeLink {
		m = m.text("op", "PAUSE")
	} else {
		m = m.text("op", "PFC")
	}
	m = append(m.key("pauses"), '[')
	for priority, quanta := range p.Quanta {
		if !p.Names(priority) {
			continue
		}
		if m[len(m)-1] != '[' {
			m = append(m, ',')
		}
		m = append(m, '{').number("priority", uint64(priority)).number("quanta", uint64(quanta)).end()
	}
	if m = append(m, ']').vlans(p.VLANs[:p.VLANCount]); p.Wrapper.Kind != 0 {
		return m.wrapper(p.Wrapper)
	}
	return m
}
