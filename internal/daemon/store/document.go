package store

import (
	"cmp"
	"encoding/json"
	"os"
	"time"

	"github.com/rocecap/rocecap/internal/diagnosis"
)

// summary is the part of an incident's JSON file that the store reads.
type summary struct {
	Schema  int       `json:"schema"`
	ID      string    `json:"id"`
	Policy  string    `json:"policy"`
	Host    string    `json:"host"`
	Time    time.Time `json:"time"`
	Trigger cause     `json:"trigger"`
	finding
	Unfinished bool `json:"unfinished,omitempty"`
}

type cause struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

type finding struct {
	Verdict  string `json:"verdict"`
	Severity string `json:"severity"`
}

// note is the JSON file that the store writes where it has no full one.
type note struct {
	summary
	Counters [0]struct{}       `json:"counters"`
	QPs      [0]struct{}       `json:"qps"`
	Span     *struct{}         `json:"span"`
	Analysis *diagnosis.Report `json:"analysis"`
	Abridged bool              `json:"abridged,omitempty"`
}

func newNote(k key) note {
	at, _ := timeOf(k.id)
	host, _ := os.Hostname() // left empty if unknown
	return note{summary: summary{Schema: 1, ID: k.id, Policy: k.policy, Host: host, Time: at}}
}

func (n *note) encode() []byte {
	text, err := json.MarshalIndent(n, "", "  ")
	if err != nil && n.Analysis != nil {
		n.Analysis = nil
		return n.encode()
	}
	return append(text, '\n')
}

// unfinished describes an incident that the daemon did not live to describe.
func unfinished(k key, capture string) []byte {
	n := newNote(k)
	n.Unfinished, n.Trigger = true, cause{Kind: "unknown", Name: "unknown"}
	n.finding = finding{"Unfinished: rocecap stopped while writing this incident, so its last frames may be missing.", "warning"}
	n.Analysis, _ = diagnosis.Run(diagnosis.Options{Paths: []string{capture}}) // what it could read is worth having
	if n.Analysis != nil {
		for _, f := range n.Analysis.Findings {
			if string(f.Severity) == "error" {
				n.finding = finding{n.Verdict + " " + f.Summary, "error"}
				break
			}
		}
	}
	return n.encode()
}

// abridged cuts a document down to noteRoom.
func abridged(k key, document []byte) []byte {
	n := newNote(k)
	_ = json.Unmarshal(document, &n.summary) // what is missing keeps its default
	n.Abridged = true
	verdict := []rune(cmp.Or(n.Verdict, "There was no room for the analysis."))
	for {
		n.Verdict = string(verdict)
		if text := n.encode(); len(text) <= noteRoom || len(verdict) == 0 {
			return text
		}
		verdict = verdict[:len(verdict)*3/4]
	}
}
