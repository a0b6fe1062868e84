package html

import (
	"bufio"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/internal/version"
)

var (
	//go:embed page.html
	pageTemplate string
	//go:embed parts.html
	partsTemplate string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// frame is what surrounds the body of any page.
type frame struct {
	Name string
	// Near is the time that the page's sentences are about, which gives a day to those that have only a time.
	Near   time.Time
	Nav    []link
	Footer string
}

type link struct{ ID, Title string }

// writePage executes the template body with data, within the frame.
func writePage[T any](w io.Writer, f frame, body, extraCSS string, data T) error {
	if f.Near.IsZero() {
		f.Near = time.Now()
	}
	local := func(s string) string { return text.Local(s, f.Near) }
	t, err := template.New("page").Funcs(template.FuncMap{
		"text":  func(s string) string { return clip(local(s), maxText) },
		"local": local,
		"localRows": func(rows [][]string) [][]string {
			for _, row := range rows {
				for i := range row {
					row[i] = local(row[i])
				}
			}
			return rows
		},
		"count": count[int],
		"minus": func(a, b float64) float64 { return a - b },
	}).Parse(pageTemplate + partsTemplate + matrixTemplate)
	if err == nil {
		_, err = t.New("body").Parse(body)
	}
	if err != nil {
		return err
	}
	// A browser hashes the text with \n for line ends, whatever the checkout has.
	css, js := strings.ReplaceAll(style+extraCSS, "\r", ""), strings.ReplaceAll(script, "\r", "")
	policy := fmt.Sprintf("default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; style-src %s; script-src %s",
		hashSource(css), hashSource(js))
	buffered := bufio.NewWriter(w)
	if err := t.Execute(buffered, struct {
		frame
		Application, Policy, Zone string
		Style                     template.CSS
		Script                    template.JS
		Body                      T
	}{f, version.Application(), policy, zoneName(f.Near), template.CSS(css), template.JS(js), data}); err != nil {
		return err
	}
	return buffered.Flush()
}

// zoneName names the user's zone at a time: "UTC", or "JST (UTC+09:00)".
func zoneName(at time.Time) string {
	if name, _ := at.Local().Zone(); name == "UTC" {
		return name
	}
	return at.Local().Format("MST (UTC-07:00)")
}

// hashSource is the content security policy's name for an inline style or script.
func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
