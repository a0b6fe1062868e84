package explain

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
)

const (
	// undatedPast is how far back the journal is searched for an error without a time.
	undatedPast = 7 * day
	// smallJournal is the size on disk up to which reading the journal delays no answer.
	smallJournal = 4 << 20
)

// readJournal returns the QPs that existed at a clue's time.
func (in *inquiry) readJournal(ctx context.Context, c *clue) (qps []packet.QP) {
	from, to := c.Window()
	past := &qp.Past{Since: cmp.Or(from, cmp.Or(to, time.Now()).Add(-undatedPast)).Add(-lookBack)}
	notes, err := store.ReadJournal(in.Directory, past)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		notes = append(notes, "the journal cannot be read: "+err.Error())
	}
	if d := in.Daemon; d != nil {
		ctx, cancel := context.WithTimeout(ctx, d.Timeout)
		defer cancel()
		status, err := d.Client.QPs(ctx, past.Since, past.Add)
		if notes = append(notes, status.Caveats()...); err != nil {
			notes = append(notes, "the daemon did not give its journal: "+err.Error())
		}
	}
	open, ended := past.QPs()
	for _, q := range slices.Concat(ended, slices.DeleteFunc(open, past.WentEarly)) {
		if to.IsZero() || !q.Created.After(to.Add(lookAhead)) {
			qps = append(qps, *q)
		}
	}
	slices.SortFunc(qps, func(x, y packet.QP) int {
		return cmp.Or(x.Created.Compare(y.Created), cmp.Compare(x.Device, y.Device), cmp.Compare(x.LQPN, y.LQPN))
	})
	in.journalNotes = notes
	return qps
}

// followUp adds to the story of a failure what became of the host's QP after the incident had been written.
func (in *inquiry) followUp(report *analyze.Report) {
	lead := report.Lead()
	if in.Directory == "" || lead == nil || lead.Connection == 0 || lead.Severity != conn.Error {
		return
	}
	pairs := new(record).fill(contentsOf(report)).pairs
	i := slices.IndexFunc(pairs, func(p pair) bool { return p.connection == lead.Connection && p.qp != nil })
	if i < 0 || pairs[i].qp.Created.IsZero() || !pairs[i].qp.Destroyed.IsZero() || stateSize(in.Directory) > smallJournal {
		return
	}
	known, past := pairs[i].qp, &qp.Past{Since: lead.Time}
	_, _ = store.ReadJournal(in.Directory, past) // The story says where its evidence ends.
	open, ended := past.QPs()
	for _, q := range slices.Concat(open, ended) {
		if qp.NameOf(q) != qp.NameOf(known) || !q.Created.Equal(known.Created) || len(q.States) < len(known.States) {
			continue
		}
		// What befell it much later is another story.
		late := func(t time.Time) bool { return t.Sub(lead.Time) > watchdogLag }
		if !late(q.Destroyed) && !slices.ContainsFunc(q.States, func(s packet.StateChange) bool { return late(s.Time) }) {
			q.PortGIDs = known.PortGIDs
			report.Story = story.Tell(&report.List, report.Result, report.Complete(story.Subject{Finding: lead, QP: q}, report.Result))
		}
	}
}

// stateSize returns how much a directory's journal takes at most.
func stateSize(directory string) (size int64) {
	entries, _ := os.ReadDir(filepath.Join(directory, capfile.StateFolder)) // Without the folder there is no journal.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) == ".zst" {
			size += info.Size()
		}
	}
	return size
}
