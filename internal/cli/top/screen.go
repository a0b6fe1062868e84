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
	s.arrange()
	return s
}

func (s *screen) arrange() {
	sorted := slices.Clone(s.shown.Connections)
	s.order.sort(sorted)
	s.rows = matching(sorted, s.search)
	s.layout = layOut(s.rows, s.width)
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
	s.offset = max(0, min(s.offset, s.lastOffset()))
	return s, nil
}

func (s *screen) setSearch(str string) {
	s.search = ansi.Truncate(text.Line(str), longestSearch, "")
	s.offset = 0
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
		s.offset++
	case "up", "k":
		s.offset--
	case "pgdown":
		s.offset += s.pageSize(1)
	case "pgup":
		s.offset -= s.pageSize(-1)
	case "home", "g":
		s.offset = 0
	case "end", "G":
		s.offset = s.lastOffset()
	}
}

func (s *screen) sortBy(order Order) {
	s.order, s.page, s.offset = order, connectionsPage, 0
	s.arrange()
}

func (s *screen) toggle(p page) {
	if s.page == p {
		p = connectionsPage
	}
	s.page, s.offset = p, 0
}
