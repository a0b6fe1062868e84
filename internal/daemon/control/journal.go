package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// commandQPs is the one command with a longer answer: the reply, a line for each QP, and the line "null".
const commandQPs = "qps"

// JournalStatus is how the daemon follows the host's QPs.
type JournalStatus struct {
	journal.Status
	// Unwritten counts the changes that are missing from the journal on disk, and Error is why the last write failed.
	Unwritten uint64 `json:"unwritten"`
	Error     string `json:"error"`
}

type journalReply struct {
	reply
	Journal JournalStatus `json:"journal"`
}

// Journal is a Daemon that keeps one.
type Journal interface {
	JournalStatus() JournalStatus
	// QPs yields those in memory that have existed since that time.
	QPs(since time.Time) iter.Seq[packet.QP]
}

func (s *Server) sendQPs(ctx context.Context, conn net.Conn, since time.Time) {
	keeper, ok := s.daemon.(Journal)
	if !ok {
		send(conn, reply{Error: "the daemon keeps no journal"})
		return
	}
	defer func() { _ = conn.Close() }()
	buffered := bufio.NewWriter(conn)
	out := json.NewEncoder(buffered)
	_ = out.Encode(journalReply{Journal: keeper.JournalStatus()}) // A failure shows again in the next write.
	for q := range keeper.QPs(since) {
		_ = conn.SetWriteDeadline(time.Now().Add(transferLimit))
		if ctx.Err() != nil || out.Encode(&q) != nil {
			return
		}
	}
	_ = out.Encode(nil)
	_ = buffered.Flush() // A failure affects only that client.
}

// QPs hands take the QPs in the daemon's memory that have existed since that time, oldest first.
func (c Client) QPs(ctx context.Context, since time.Time, take func(*packet.QP)) (status JournalStatus, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.Socket)
	if err != nil {
		return status, c.explain(ctx, err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = json.NewEncoder(conn).Encode(struct {
		Command string    `json:"command"`
		Since   time.Time `json:"since"`
	}{commandQPs, since}) // as in call
	var r journalReply
	in := json.NewDecoder(conn)
	if err := in.Decode(&r); err != nil {
		return status, c.explain(ctx, err)
	}
	if r.Error != "" {
		return status, errors.New(safeLines(r.Error))
	}
	for {
		var q *packet.QP
		if err := in.Decode(&q); err != nil {
			return status, c.explain(ctx, err)
		}
		if q == nil {
			return r.Journal, nil
		}
		take(q)
	}
}

// Caveats say what the journal lacks.
func (j JournalStatus) Caveats() []string {
	lines := slices.Clone(j.Notes)
	if j.Mode == journal.ModeListing {
		lines = append(lines, "QPs are only listed, so short-lived ones are missed: "+j.Reason)
	}
	if j.Lost.N > 0 {
		lines = append(lines, "the journal lost "+text.Count(j.Lost.N, "event")+", so QPs or their settings may be missing")
	}
	if j.Unwritten > 0 {
		lines = append(lines, strings.TrimSuffix(text.Count(j.Unwritten, "change")+" did not reach the disk: "+j.Error, ": "))
	}
	return lines
}

func (t *statusPage) journal(j JournalStatus) {
	if j.Mode == journal.ModeProbes {
		t.field("journal", "following %s; %s, %s lost", strings.Join(j.Modules, ", "), text.Count(j.Events, "event"), j.Lost)
	}
	for _, line := range j.Caveats() {
		t.field("journal", "%s", line)
	}
}
