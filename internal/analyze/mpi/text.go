package mpi

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// A terminal gets fewer rows than JSON does.
const textRows = 32

// Rank is a process's number in a communicator.
type Rank int32

// UnknownRank is "?" in text and null in JSON.
const UnknownRank Rank = -1

func (r Rank) String() string {
	if r == UnknownRank {
		return "?"
	}
	return strconv.Itoa(int(r))
}

// MarshalJSON writes a number, or null.
func (r Rank) MarshalJSON() ([]byte, error) {
	if r == UnknownRank {
		return []byte("null"), nil
	}
	return []byte(r.String()), nil
}

// WriteText writes the summary for a terminal.
func (s *Summary) WriteText(w io.Writer) error {
	var out text.Page
	out.Linef("MPI: messages %d (%s): eager %d, fragmented %d, rendezvous %d. Checked on %s.",
		s.Messages, text.Size(int64(s.Bytes)), s.Eager, s.Fragmented, s.Rendezvous, s.CheckedOn)
	if len(s.Pairs) > 0 {
		rows := [][]string{{"COMM", "RANKS", "MESSAGES", "DATA", "HOSTS", "OVER"}}
		for _, p := range s.Pairs[:min(len(s.Pairs), textRows)] {
			rows = append(rows, []string{fmt.Sprint(p.Communicator), arrow(p.From, p.To), p.MessagesText(), text.Size(int64(p.Bytes)), arrow(p.Src, p.Dst), p.Over()})
		}
		writeTable(&out, rows, uint64(len(s.Pairs)))
	}
	if len(s.First) > 0 {
		out.Linef("")
		rows := [][]string{{"FRAME", "COMM", "RANKS", "TAG", "BYTES", "PROTOCOL"}}
		for _, m := range s.First[:min(len(s.First), textRows)] {
			protocol := m.Protocol
			if m.Synchronous {
				protocol += ", synchronous"
			}
			rows = append(rows, []string{fmt.Sprint(m.Frame), fmt.Sprint(m.Communicator), arrow(m.From, m.To), fmt.Sprint(m.Tag), fmt.Sprint(m.Bytes), protocol})
		}
		writeTable(&out, rows, s.Messages)
	}
	for _, u := range s.Undecoded {
		out.Linef("  undecoded: %d %s (first in frame %d)", u.Count, u.Reason, u.FirstFrame)
	}
	for _, note := range s.Notes {
		out.Linef("  note: %s", note)
	}
	return out.Print(w)
}

// MessagesText is the count, or a dash if they were not decoded.
func (p *Pair) MessagesText() string {
	if p.Undecoded {
		return "-"
	}
	return strconv.FormatUint(p.Messages, 10)
}

// Over names the transport.
func (r Route) Over() string { return strings.ToUpper(r.Transport) }

func arrow(from, to fmt.Stringer) string { return from.String() + " -> " + to.String() }

// writeTable also says how many of the total were left out.
func writeTable(out *text.Page, rows [][]string, total uint64) {
	out.Table("  ", rows)
	if total > textRows {
		out.Linef("  and %d more", total-textRows)
	}
}
