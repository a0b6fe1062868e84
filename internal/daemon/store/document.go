package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// summary is the part of an incident's JSON file that the store reads.
type summary struct {
	Schema     int       `json:"schema"`
	ID         string    `json:"id"`
	Policy     string    `json:"policy"`
	Host       string    `json:"host"`
	Time       time.Time `json:"time"`
	Trigger    firing    `json:"trigger"`
	Verdict    string    `json:"verdict"`
	Severity   string    `json:"severity"`
	Cause      string    `json:"cause,omitempty"`
	Unfinished bool      `json:"unfinished,omitempty"`
}

type firing struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// note is the short JSON file that stands in for an incident's full one.
type note struct {
	summary
	Counters [0]struct{}     `json:"counters"`
	QPs      [0]struct{}     `json:"qps"`
	Span     *struct{}       `json:"span"`
	Analysis json.RawMessage `json:"analysis"`
	Abridged bool            `json:"abridged,omitempty"`
}

func newNote(k key) note {
	host, _ := os.Hostname() // left empty if unknown
	return note{summary: summary{Schema: 1, ID: k.id, Policy: k.policy, Host: host, Time: TimeOfID(k.id)}}
}

func (n *note) encode() []byte {
	var encoded bytes.Buffer
	_ = text.WriteJSON(&encoded, n) // every field has a JSON form
	return encoded.Bytes()
}

// describeUnfinished makes the JSON file of an incident that was being written when the daemon stopped.
func (s *Store) describeUnfinished(k key) []byte {
	n := newNote(k)
	n.Unfinished, n.Trigger = true, firing{Kind: "unknown", Name: "unknown"}
	n.Verdict, n.Severity = "Unfinished: rocecap stopped while writing this incident, so its last frames may be missing.", "warning"
	if s.analyze != nil {
		var fault string
		if n.Analysis, fault = s.analyze(s.published(k, extCapture)); fault != "" {
			n.Verdict, n.Severity = n.Verdict+" "+fault, "error"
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
