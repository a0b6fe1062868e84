package top

import (
	"fmt"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/rocecap/rocecap/internal/text"
)

const keyHints = "q quit  ? help  Enter open  s sort  / filter  p pause  w snapshot  d ports"

const helpText = `s S       Sort by the next or the last of: rate, retransmissions, NAKs, CNPs,
          owner, latency, address
/         Filter by address, QPN, owner or port. Enter keeps it, Esc clears it
Up Down   Move the cursor, >; also j k, PgUp PgDn, Home End
Enter     Open the connection: its ends, figures and findings. Esc returns
p Space   Pause the screen. Counting goes on
w         Snapshot: by the daemon if one runs, else to a file in this folder
d Tab     All ports, with every counter and note
? h       This page. q quits

OUT IN    Bits a second. A port's are from its counters, and a connection's from
          the wire lengths of its frames. OUT is what LOCAL sent
ERRORS    How far the port's error counters have risen since top started
LAT       The median time from a request to its answer in this interval, in the
          slower direction
RETX      Request frames sent again. This, NAK, RNR and CNP count both
          directions since top started
OPS       Messages: Write, Read, Send, Atomic and Other, in percent
X         Failed in the last 5 minutes: a stall, a fatal NAK or a QP in error
!         A retransmission or NAK in this interval, or a QP in error
+         At least so many: the sniffer has stood by, as the port was too busy
-         Unknown`

func (s *screen) View() tea.View {
	lines := s.lines()
	texts := make([]string, len(lines))
	for i, l := range lines {
		texts[i] = cut(l.text, s.width)
		if l.style == bar {
			texts[i] += padding(texts[i], s.width)
		}
		if l.style == bar || l.style == cursor || l.style == strong || l.style != "" && s.color {
			texts[i] = "\x1b[" + string(l.style) + "m" + texts[i] + "\x1b[m"
		}
	}
	view := tea.NewView(strings.Join(texts, "\n"))
	view.AltScreen = true
	return view
}

// lines fills the window. A window that is too small loses the table first, then the heading, and the footer last.
func (s *screen) lines() []line {
	lines, room := s.head()
	shown, more := 0, 0
	switch {
	case s.page != connectionsPage:
		body := s.pageLines()
		more = len(body) - s.offset - room
		lines = append(lines, body[min(s.offset, len(body)):min(s.offset+room, len(body))]...)
	case len(s.rows) == 0:
		lines = append(lines, line{text: s.whyEmpty()})
	default:
		shown = s.pageSize(1)
		for i, c := range s.rows[s.offset : s.offset+shown] {
			row := s.layout.row(c)
			if s.offset+i == s.cursor { // It takes the space after the mark.
				row[0] = line{row[0].text[:1] + ">" + row[0].text[2:], cursor}
			}
			lines = append(lines, row...)
		}
	}
	foot := s.foot(shown)
	if more > 0 {
		foot[len(foot)-1].text += fmt.Sprintf("  (%s below)", text.Count(more, "line"))
	}
	foot = foot[max(0, len(foot)-s.height):]
	above := make([]line, max(0, s.height-len(foot)))
	copy(above, lines)
	return append(above, foot...)
}

// head returns the lines that do not scroll, and how many are left for those that do.
func (s *screen) head() (lines []line, room int) {
	title := heading(s.shown)
	if s.paused {
		title = "PAUSED  " + title
	}
	// Warnings come from the latest sample, since a pause does not close a sniffer.
	lines = append([]line{{title, strong}}, warnings(s.latest, s.width)...)
	room = s.height - len(lines) - len(s.foot(0))
	if s.page == connectionsPage {
		ports := s.portLines()
		if most := max(room/2, min(room-3, 3), 1); len(ports) > most {
			ports = append(ports[:most-1], line{fmt.Sprintf("... %d more lines: press d", len(ports)-most+1), caution})
		}
		lines = append(append(lines, ports...), s.layout.header())
		room -= len(ports) + 1
	}
	return lines, max(room, 0)
}

func (s *screen) portLines() []line {
	return append(portTable(s.shown.Ports, s.width), portRemarks(s.shown.Ports, s.width)...)
}

func (s *screen) pageLines() (lines []line) {
	if s.page == portsPage {
		return s.portLines()
	}
	if s.page == detailPage {
		return detail{&s.open, s.diagnoses.results[s.open.Key()], s.unlisted, s.shown.Time, s.width}.lines()
	}
	for text := range strings.SplitSeq(helpText, "\n") {
		lines = append(lines, wrap(text, "", s.width)...)
	}
	return lines
}

func (s *screen) whyEmpty() string {
	if len(s.shown.Connections)+len(s.shown.Failed) > 0 {
		return "No connection matches: Esc clears the filter."
	}
	return nothingToList(s.shown)
}

// foot has the last message, the state of the table, and the keys. shown is how many connections are in view.
func (s *screen) foot(shown int) (lines []line) {
	for _, text := range s.message {
		lines = append(lines, wrap(text, strong, s.width)...)
	}
	if s.page != connectionsPage {
		return append(lines, line{"Esc back  Up Down scroll  q quit", bar})
	}
	state := fmt.Sprintf("%d-%d of %d by %s", min(s.offset+1, len(s.rows)), s.offset+shown, len(s.rows), s.order)
	if s.search != "" {
		state += fmt.Sprintf(", %d hidden by /%s", len(s.shown.Connections)+len(s.shown.Failed)-len(s.rows), s.search)
	}
	if s.typing {
		return append(lines, line{state, bar}, line{text: "/" + s.search + "_"})
	}
	return append(lines, line{state, bar}, line{text: keyHints})
}

// pageSize returns how many connections or lines fit: from the offset on if step is 1, and before it if step is -1.
func (s *screen) pageSize(step int) int {
	if step < 0 {
		return s.fitting(s.offset-1, step)
	}
	return s.fitting(s.offset, step)
}

// fitting counts the first connection even if only a part of it fits.
func (s *screen) fitting(from, step int) (n int) {
	_, room := s.head()
	if s.page != connectionsPage {
		return max(room, 1)
	}
	for i := from; i >= 0 && i < len(s.rows); i += step {
		if room -= len(s.layout.row(s.rows[i])); room < 0 && n > 0 {
			break
		}
		n++
	}
	return n
}

func (s *screen) lastOffset() int {
	total := len(s.rows)
	if s.page != connectionsPage {
		total = len(s.pageLines())
	}
	return total - s.fitting(total-1, -1)
}
