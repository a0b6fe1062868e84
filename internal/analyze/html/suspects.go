package html

import (
	_ "embed"
	"io"
	"time"
)

//go:embed suspects.html
var suspectsTemplate string

// Suspects is the page of "fleet suspects".
type Suspects struct {
	// List is worst first, and Rest tells of those that it leaves out.
	List     []Suspect
	Rest     string
	Matrices []*Matrix
	// Near is the time of the worst.
	Near time.Time
}

// Suspect is one box of that page.
type Suspect struct {
	Severity, Summary, Explains, Advice string
	Evidence, Against                   []string
	// Command fetches the frames that show it.
	Command string
}

// SaveSuspects writes the page as Save does.
func SaveSuspects(path string, s *Suspects) error {
	return savePage(path, func(w io.Writer) error { return writeSuspects(w, s) })
}

func writeSuspects(w io.Writer, s *Suspects) error {
	f := frame{Name: "Suspects", Near: s.Near, Footer: "It rests on the hosts' summaries, and on no capture."}
	data := struct {
		*Suspects
		Views []*matrixView
	}{Suspects: s}
	for _, m := range s.Matrices {
		data.Views = append(data.Views, m.view())
	}
	if len(s.Matrices) > 0 {
		f.Nav = append(f.Nav, link{"hosts", "Host by host"})
	}
	if len(s.List) > 1 {
		f.Nav = append(f.Nav, link{"others", "Other suspects"})
	}
	return writePage(w, f, suspectsTemplate, matrixStyle+suspectsStyle, data)
}

const suspectsStyle = `
.sides { display: grid; grid-template-columns: repeat(auto-fit, minmax(280px, 1fr)); gap: 8px 32px; }
.sides .notes { margin-top: 2px; }
`
