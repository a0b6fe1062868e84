package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// Server answers on the control socket.
type Server struct {
	daemon   Daemon
	log      *slog.Logger
	listener *net.UnixListener
	unlink   func()
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Listen serves d at path, to root and the daemon's own user. It makes the
// folder, and replaces a socket that nothing listens on.
func Listen(path string, d Daemon, log *slog.Logger) (*Server, error) {
	listener, unlink, err := listenPrivately(path)
	if err != nil {
		return nil, fmt.Errorf("socket %s: %w", text.Line(path), err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{daemon: d, log: log, listener: listener, unlink: sync.OnceFunc(unlink), stop: stop}
	s.running.Go(func() { s.accept(ctx) })
	return s, nil
}

// Close removes the socket, cancels the snapshots that are being waited for,
// and returns when no call into the daemon is left.
func (s *Server) Close() error {
	s.unlink()
	s.stop()
	err := s.listener.Close()
	s.running.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (s *Server) accept(ctx context.Context) {
	clients := make(chan struct{}, maxClients)
	for ctx.Err() == nil {
		conn, err := s.listener.AcceptUnix()
		if err != nil {
			if ctx.Err() == nil { // The error may pass, as a lack of descriptors does.
				s.log.Warn("cannot accept on the control socket", "error", err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			continue
		}
		select {
		case clients <- struct{}{}:
			s.running.Go(func() {
				s.serve(ctx, conn)
				<-clients
			})
		default:
			send(conn, reply{Error: fmt.Sprintf("the daemon is busy with %d other clients: try again", maxClients)})
		}
	}
}

func (s *Server) serve(ctx context.Context, conn *net.UnixConn) {
	if err := admit(conn); err != nil {
		send(conn, reply{Error: err.Error()})
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_ = conn.SetReadDeadline(time.Now().Add(transferLimit))
	context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })
	req, err := receive(conn)
	if err != nil {
		send(conn, reply{Error: err.Error()})
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	go func() { // This ends when the client or send closes the connection.
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	}()
	if req.Command == commandQPs {
		s.sendQPs(ctx, conn, req.Since)
		return
	}
	send(conn, s.answer(ctx, req))
}

func (s *Server) answer(ctx context.Context, req request) (r reply) {
	var err error
	switch req.Command {
	case commandStatus:
		status := s.daemon.Status()
		r.Status = &status
	case commandSnapshot:
		r.Incidents, err = s.daemon.Snapshot(ctx, req.Policy)
		if errors.Is(err, context.Canceled) {
			err = errors.New("the daemon is stopping: 'rocecap incidents' shows whether it finished the snapshot")
		}
	case commandTimelines:
		r.Timelines, err = s.timelines()
	case commandReload:
		err = s.daemon.Reload()
		r.Rejected = err != nil
	default:
		err = fmt.Errorf("the daemon has no command %s: restart it if rocecap was upgraded", text.Quote(req.Command))
	}
	if err != nil {
		r.Error = err.Error()
	}
	return r
}

func receive(conn io.Reader) (req request, err error) {
	line, err := bufio.NewReaderSize(conn, maxRequest).ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return req, fmt.Errorf("the request is longer than %d bytes", maxRequest)
	}
	if err == nil {
		err = json.Unmarshal(line, &req)
	}
	if err != nil {
		return req, fmt.Errorf("the daemon cannot read the request: %w", err)
	}
	return req, nil
}

// send writes the reply and closes the connection. A failure affects only that client, and is ignored.
func send(conn net.Conn, r reply) {
	_ = conn.SetWriteDeadline(time.Now().Add(transferLimit))
	_ = json.NewEncoder(conn).Encode(r)
	_ = conn.Close()
}
