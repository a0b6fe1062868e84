package mpi

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"

	"github.com/rocecap/rocecap/internal/units"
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
	var b bytes.Buffer
	fmt.Fprintf(&b, "MPI: messages %d (%s): eager %d, fragmented %d, rendezvous %d. Checked on %s.\n",
		s.Messages, units.Size(int64(s.Bytes)), s.Eager, s.Fragmented, s.Rendezvous, s.CheckedOn)
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	if len(s.Pairs) > 0 {
		fmt.Fprintln(table, "  COMM\tRANKS\tMESSAGES\tDATA\tHOSTS")
		for _, p := range s.Pairs[:min(len(s.Pairs), textRows)] {
			fmt.Fprintf(table, "  %d\t%s -> %s\t%d\t%s\t%s -> %s\n", p.Communicator, p.From, p.To, p.Messages, units.Size(int64(p.Bytes)), p.Src, p.Dst)
		}
		writeMore(table, uint64(len(s.Pairs)))
		fmt.Fprintln(table, "\n  FRAME\tCOMM\tRANKS\tTAG\tBYTES\tPROTOCOL")
		for _, m := range s.First[:min(len(s.First), textRows)] {
			protocol := m.Protocol
			if m.Synchronous {
				protocol += ", synchronous"
			}
			fmt.Fprintf(table, "  %d\t%d\t%s -> %s\t%d\t%d\t%s\n", m.Frame, m.Communicator, m.From, m.To, m.Tag, m.Bytes, protocol)
		}
		writeMore(table, s.Messages)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, u := range s.Undecoded {
		fmt.Fprintf(&b, "  undecoded: %d %s (first in frame %d)\n", u.Count, u.Reason, u.FirstFrame)
	}
	for _, note := range s.Notes {
		fmt.Fprintf(&b, "  note: %s\n", note)
	}
	_, err := b.WriteTo(w)
	return err
}

func writeMore(w io.Writer, rows uint64) {
	if rows > textRows {
		fmt.Fprintf(w, "  and %d more\n", rows-textRows)
	}
}
