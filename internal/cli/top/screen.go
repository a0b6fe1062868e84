package top

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/rocecap/rocecap/internal/cli/top/monitor"
)

const longestSearch = 200

type page int

const (
	connectionsPage page = iota
	portsPage
	helpPage
	detailPage
)

// saved is the message that a snapshot has ended, with its lines for the user.
type saved []string

// screen is what the user sees, and what the keys do to it.
type screen struct {
	width, height int
	color         bool
	// save starts a snapshot, which ends in a saved message.
	save func()

	// shown lags behind latest during a pause. rows are those of its connections that match the search, in order.
	latest, shown *monitor.Sample
	rows          []*monitor.Connection
	layout        layout
	// cursor indexes rows. It stays at the top until the user moves it, and from then on with its connection.
	cursor int
	moved  bool
	// open is the connection of the detail page, as it was last listed.
	open      monitor.Connection
	unlisted  bool
	diagnoses diagnoses

	page   page
	order  Order
	search string
	// offset is the first connection in view, or on the other pages the first line.
	offset                 int
	typing, paused, saving bool
	message                []string
}

func newScreen(first *monitor.Sample, order Order) *screen {
	s := &screen{width: 80, height: 24, latest: first, shown: first, order: order}
	s.diagnoses.results = map[monitor.Key]*monitor.Diagnosis{}
	s.arrange()
	return s
}

func (s *screen) arrange() {
	before, all := s.rows, rowsOf(s.shown, s.order)
	s.rows = matching(all, s.search)
	s.layout = layOut(s.rows, s.width)
	if s.moved && s.cursor < len(before) {
		if i := find(s.rows, before[s.cursor]); i >= 0 {
			s.cursor = i
		}
	}
	if s.page == detailPage {
		rows := matching(all, "")
		i := find(rows, &s.open)
		if s.unlisted = i < 0; !s.unlisted {
			s.open = *rows[i]
		}
	}
}

// find returns the row of a connection of an earlier sample, or -1. A lone direction may have been paired since.
func find(rows []*monitor.Connection, c *monitor.Connection) int {
	key := c.Key()
	if i := slices.IndexFunc(rows, func(r *monitor.Connection) bool { return r.Key() == key }); i >= 0 || c.Paired != nil || c.Ended {
		return i
	}
	return slices.IndexFunc(rows, func(r *monitor.Connection) bool { return r.Continues(c) })
}

func (s *screen) Init() tea.Cmd { return nil }

func (s *screen) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		s.width, s.height = msg.Width, msg.Height
		s.layout = layOut(s.rows, s.width)
	case *monitor.Sample:
		if s.latest = msg; !s.paused {
			s.shown = msg
			s.arrange()
		}
	case diagnosed:
		s.diagnoses.finish(msg)
	case saved:
		s.saving, s.message = false, msg
	case tea.PasteMsg:
		if s.typing {
			s.setSearch(s.search + strings.Join(strings.Fields(msg.Content), " "))
		}
	case tea.KeyPressMsg:
		key := msg.String()
		if key == "ctrl+c" || key == "q" && !s.typing {
			return s, tea.Quit
		}
		if !s.saving {
			s.message = nil
		}
		if s.typing {
			s.edit(key, msg.Text)
		} else {
			s.press(key)
		}
	}
	s.scroll()
	var open *monitor.Connection
	if s.page == detailPage && (!s.paused || s.diagnoses.results[s.open.Key()] == nil) {
		open = &s.open
	}
	if !s.paused || open != nil {
		s.diagnoses.update(s.shown, open)
	}
	return s, nil
}

// scroll keeps the offset within the page, and the cursor in view.
func (s *screen) scroll() {
	s.cursor = max(0, min(s.cursor, len(s.rows)-1))
	if s.page == connectionsPage {
		s.offset = min(max(s.offset, s.cursor+1-s.fitting(min(s.cursor, len(s.rows)-1), -1)), s.cursor)
	}
	s.offset = max(0, min(s.offset, s.lastOffset()))
}

// move takes the cursor along on the table, and elsewhere only scrolls.
func (s *screen) move(rows int, wholePage bool) {
	if s.page != connectionsPage || wholePage {
		s.offset += rows
	}
	if s.page == connectionsPage {
		s.cursor, s.moved = s.cursor+rows, true
	}
}

func (s *screen) setSearch(str string) {
	s.search = ansi.Truncate(text.Line(str), longestSearch, "")
	s.offset, s.cursor, s.moved = 0, 0, false
	s.arrange()
}

func (s *screen) edit(key, text string) {
	switch key {
	case "enter":
		s.typing = false
	case "esc":
		s.typing = false
		s.setSearch("")
	case "ctrl+u":
		s.setSearch("")
	case "backspace", "ctrl+h":
		runes := []rune(s.search)
		s.setSearch(string(runes[:max(0, len(runes)-1)]))
	default:
		s.setSearch(s.search + text)
	}
}

func (s *screen) press(key string) {
	switch key {
	case "s", "right":
		s.sortBy(s.order.plus(1))
	case "S", "left":
		s.sortBy(s.order.plus(-1))
	case "/", "f":
		s.typing, s.page, s.offset = true, connectionsPage, 0
	case "enter":
		if s.page == connectionsPage && len(s.rows) > 0 {
			s.page, s.offset, s.open, s.unlisted, s.moved = detailPage, 0, *s.rows[s.cursor], false, true
		}
	case "esc":
		if s.page == connectionsPage {
			s.setSearch("")
		}
		s.page, s.offset = connectionsPage, 0
	case "p", "space":
		s.paused, s.shown = !s.paused, s.latest
		s.arrange()
	case "w":
		if !s.saving {
			s.saving, s.message = true, []string{"Saving a snapshot..."}
			s.save()
		}
	case "d", "tab":
		s.toggle(portsPage)
	case "?", "h", "f1":
		s.toggle(helpPage)
	case "down", "j":
		s.move(1, false)
	case "up", "k":
		s.move(-1, false)
	case "pgdown":
		s.move(s.pageSize(1), true)
	case "pgup":
		if s.offset == 0 {
			s.move(-s.cursor, false)
		} else {
			s.move(-s.pageSize(-1), true)
		}
	case "home", "g":
		if s.offset = 0; s.page == connectionsPage {
			s.cursor, s.moved = 0, false
		}
	case "end", "G":
		s.move(len(s.rows), false)
		s.offset = s.lastOffset()
	}
}

func (s *screen) sortBy(order Order) {
	s.order, s.page, s.offset, s.cursor, s.moved = order, connectionsPage, 0, 0, false
	s.arrange()
}

func (s *screen) toggle(p page) {
	if s.page == p {
		p = connectionsPage
	}
	s.page, s.offset = p, 0
}
