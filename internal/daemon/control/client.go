package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"syscall"

	"github.com/rocecap/rocecap/internal/text"
)

// Client talks to the daemon at Socket. A call lasts as long as its context.
type Client struct{ Socket string }

// RejectedError is a reload that the daemon refused.
type RejectedError struct{ Mistakes string }

func (e *RejectedError) Error() string {
	return "the reload failed:\n" + e.Mistakes
}

// Status asks for the daemon's state.
func (c Client) Status(ctx context.Context) (Status, error) {
	r, err := c.call(ctx, request{Command: commandStatus})
	if err != nil {
		return Status{}, err
	}
	if r.Status == nil {
		return Status{}, c.explain(ctx, errForeign)
	}
	if r.Status.Policies == nil {
		r.Status.Policies = []PolicyStatus{}
	}
	return *r.Status, nil
}

// Snapshot makes an incident of a policy's history, or of each policy's if
// policy is "". Where some fail, it returns the others beside the error.
func (c Client) Snapshot(ctx context.Context, policy string) ([]Incident, error) {
	r, err := c.call(ctx, request{Command: commandSnapshot, Policy: policy})
	return r.Incidents, err
}

// Reload has the daemon read its file again. A bad file gives a *RejectedError.
func (c Client) Reload(ctx context.Context) error {
	_, err := c.call(ctx, request{Command: commandReload})
	return err
}

var errForeign = errors.New("the answer is not a rocecap daemon's")

func (c Client) call(ctx context.Context, req request) (reply, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.Socket)
	if err != nil {
		return reply{}, c.explain(ctx, err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	// A daemon that refuses this user closes the connection without reading, but its reply says why.
	_ = json.NewEncoder(conn).Encode(req)
	var r reply
	if err := json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&r); err != nil {
		return reply{}, c.explain(ctx, err)
	}
	switch {
	case r.Rejected:
		return r, &RejectedError{safeLines(r.Error)}
	case r.Error != "":
		return r, errors.New(safeLines(r.Error))
	}
	return r, nil
}

func (c Client) explain(ctx context.Context, err error) error {
	socket := text.Line(c.Socket)
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("the daemon at %s did not answer in time: see its log, or raise --timeout", socket)
	case ctx.Err() != nil:
		return errors.New("interrupted: the daemon finishes what it has begun")
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("no daemon is listening at %s: start 'rocecap run', or name its socket with --socket", socket)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("only root may use %s: use sudo", socket)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("the daemon at %s hung up before it answered: see its log", socket)
	}
	return fmt.Errorf("cannot talk to a daemon at %s (check --socket): %s", socket, text.Line(err.Error()))
}

// safeLines makes each line of text fit for a terminal.
func safeLines(s string) string {
	lines := strings.Split(strings.TrimRight(s, "\n"), "\n")
	for i, line := range lines {
		lines[i] = text.Line(line)
	}
	return strings.Join(lines, "\n")
}
