package store

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/rocecap/rocecap/internal/capfile/durable"
)

const (
	// compressionQueue lets every policy rotate at once. Past it, files stay as they are.
	compressionQueue = 32
	compressionGrace = 2 * time.Second
	zstdWindow       = 1 << 20
)

var errInterrupted = errors.New("compression was interrupted")

func (s *Store) queueCompression(k key) {
	select {
	case s.toCompress <- k:
	default:
		s.warn("a file stays uncompressed", errors.New("compression is not keeping up"))
	}
}

// NewCompressor returns a zstd encoder that needs little memory, and does all its work on the caller's thread.
func NewCompressor(out io.Writer) *zstd.Encoder {
	encoder, _ := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(zstdWindow), zstd.WithLowerEncoderMem(true)) // only bad options fail
	return encoder
}

func (s *Store) compressor() {
	encoder := sync.OnceValue(func() *zstd.Encoder {
		lowerPriority()
		return NewCompressor(nil)
	})
	for {
		select {
		case k := <-s.toCompress:
			s.compress(k, encoder())
		case <-s.stop:
			if len(s.toCompress) == 0 || s.abandon.Load() {
				return
			}
		}
	}
}

func (s *Store) compress(k key, encoder *zstd.Encoder) {
	s.mu.Lock()
	if _, found := s.routine.find(k); !found {
		s.mu.Unlock()
		return
	}
	c := s.hold(k, compressing)
	c.growing = s.hidden(k, extZstd)
	s.interrupt.Store(false)
	s.mu.Unlock()

	err := s.encode(c, encoder)
	if err == nil {
		err = s.swap(k)
	}
	err = cmp.Or(s.finishOrUndoCompression(k), err)
	s.release(c)
	if err != nil && !errors.Is(err, errInterrupted) && !errors.Is(err, fs.ErrNotExist) {
		s.warn("a file stays uncompressed", err)
	}
}

func (s *Store) encode(c *claim, encoder *zstd.Encoder) error {
	info := regular(s.published(c.key, extCapture))
	if info == nil {
		return fs.ErrNotExist
	}
	in, err := os.Open(s.published(c.key, extCapture))
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }() // only read from
	return durable.Write(c.growing, func(file io.Writer) error {
		encoder.Reset(&reservingWriter{store: s, claim: c, file: file, total: c.base})
		_, err := io.Copy(encoder, in)
		return cmp.Or(err, encoder.Close(), os.Chtimes(c.growing, time.Time{}, info.ModTime())) // retention goes by that time
	})
}

// swap publishes the compressed file beside the original. It first leaves a mark, so that
// recovery can tell this state from a copy that someone made with the zstd command.
func (s *Store) swap(k key) error {
	if exists(s.published(k, extZstd)) {
		return errInterrupted
	}
	if err := writeSynced(s.hidden(k, extSwap), nil); err != nil {
		return err
	}
	return os.Rename(s.hidden(k, extZstd), s.published(k, extZstd))
}

// finishOrUndoCompression finishes a compression if it got as far as swap.
func (s *Store) finishOrUndoCompression(k key) error {
	if exists(s.hidden(k, extSwap)) && regular(s.published(k, extZstd)) != nil {
		if err := durable.Sync(s.folder(k)); err != nil {
			return err
		}
		if err := remove(s.published(k, extCapture)); err != nil {
			return err
		}
	}
	return cmp.Or(remove(s.hidden(k, extSwap)), remove(s.hidden(k, extZstd)))
}

// reservingWriter keeps a compressed file within the limits while it grows.
type reservingWriter struct {
	store *Store
	claim *claim
	file  io.Writer
	total int64
}

func (w *reservingWriter) Write(b []byte) (int, error) {
	if w.store.interrupt.Load() || w.store.abandon.Load() {
		return 0, errInterrupted
	}
	w.total += int64(len(b))
	if err := w.store.grow(w.claim, w.total); err != nil {
		return 0, err
	}
	return w.file.Write(b)
}
