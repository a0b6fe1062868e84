package fleet

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	errUnacknowledged = errors.New("the server stopped acknowledging an upload")
	errResent         = errors.New("the store was away for a part of an upload")
)

// transfer stores an object, and returns its size. It has a connection to itself, so that no request waits behind
// it, and so that the connection's counts show two things that Put does not: acknowledgements that never come,
// and chunks that it sent again, which spoils the object. A cluster that changes its leader causes both.
func (s *session) transfer(ctx context.Context, name string, content io.Reader) (int64, error) {
	js, err := s.connect(ctx, s.name+" upload")
	if err != nil {
		return 0, err
	}
	conn := js.Conn()
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	source := &watchedReader{Reader: content}
	go s.endWhenSilent(ctx, cancel, conn, source)

	captures, err := js.ObjectStore(ctx, s.names.captures())
	if err != nil {
		return 0, cmp.Or(context.Cause(ctx), err)
	}
	// Beside the chunks, Put looks for an earlier object, describes the new one, and purges the earlier one if there is any.
	others := uint64(3)
	if _, err := captures.GetInfo(ctx, name); errors.Is(err, jetstream.ErrObjectNotFound) {
		others--
	} else if err != nil {
		return 0, cmp.Or(context.Cause(ctx), err)
	}
	before := conn.Stats().OutMsgs
	info, err := captures.Put(ctx, jetstream.ObjectMeta{Name: name, Description: s.name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunkSize}}, source)
	switch {
	case err != nil:
		return 0, cmp.Or(context.Cause(ctx), err)
	case conn.Stats().OutMsgs-before > uint64(info.Chunks)+others:
		return 0, errResent
	}
	return int64(info.Size), nil
}

// endWhenSilent ends an upload that has been waiting for the server, and not for the disk, without any reply.
func (s *session) endWhenSilent(ctx context.Context, end context.CancelCauseFunc, conn *nats.Conn, source *watchedReader) {
	const looks = 20
	var heard uint64
	for silent := 0; signal(nil).wait(ctx, s.ackTimeout/looks); {
		before := heard
		if heard = conn.Stats().InMsgs; heard != before || source.reading.Load() {
			silent = 0
		} else if silent++; silent == looks || conn.IsClosed() {
			end(errUnacknowledged)
		}
	}
}

type watchedReader struct {
	io.Reader
	reading atomic.Bool
}

func (w *watchedReader) Read(b []byte) (int, error) {
	w.reading.Store(true)
	defer w.reading.Store(false)
	return w.Reader.Read(b)
}
