package fleet

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rocecap/rocecap/internal/text"
)

// complaint is why a daemon cannot store something. It goes past JetStream, as a server without room could not hold it either.
type complaint struct {
	Schema  int    `json:"schema"`
	Host    string `json:"host"`
	Problem string `json:"problem"`
}

// reportStoring is report for a worker that writes to JetStream. Only daemons with a problem listen for the question,
// so the server picks one of them, or says at once that there is none.
func (s *session) reportStoring(ctx context.Context, w worker, err error) {
	s.report(ctx, w, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch has := s.storingProblem() != ""; {
	case has && s.complaining == nil:
		s.complaining, _ = s.conn.QueueSubscribe(s.names.complaints(), "daemons", s.complain) // It fails only with the connection.
	case !has && s.complaining != nil:
		_ = s.complaining.Unsubscribe() // as above
		s.complaining = nil
	}
}

// storingProblem is called with mu held.
func (m *Member) storingProblem() string { return cmp.Or(m.problems[publishing : announcing+1]...) }

func (s *session) complain(question *nats.Msg) {
	s.mu.Lock()
	c := complaint{schema, s.name, shortened(s.storingProblem())}
	s.mu.Unlock()
	_ = question.Respond(encode(&c)) // The operator's command does without.
}

// problem says why one of the daemons cannot write to the server, or "" if none says so.
func (c *Client) problem(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	msg, err := c.conn.RequestWithContext(ctx, c.names.complaints(), nil)
	if err != nil {
		return ""
	}
	said, ok := decode[complaint](msg.Data)
	if !ok || said.Problem == "" || !hostPattern.MatchString(said.Host) {
		return ""
	}
	return "the daemon on " + said.Host + " is connected, but cannot write to the server: " + text.Line(shortened(said.Problem))
}

// Caveat says why what the stores have shown may be incomplete, or "".
func (c *Client) Caveat(ctx context.Context) string {
	if !c.opened {
		return ""
	}
	if problem := c.problem(ctx); problem != "" {
		return "hosts and incidents may be missing or out of date: " + problem
	}
	return ""
}
