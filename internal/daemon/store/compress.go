package store

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/klauspost/compress/zstd"
)

const (
	// compressionQueue lets every policy rotate at once. Past it, files stay as they are.
	compressionQueue = 32
	compressionGrace = 2 * time.Second
	zstdWindow       = 1 << 20
)

var errGaveWay = errors.New("compression gave way")

func (s *Store) queueCompression(k key) {
	select {
	case s.toCompress <- k:
	default:
		s.mu.Lock()
		s.counts.CompressionSkipped++
		s.mu.Unlock()
		s.warn("a file stays uncompressed", errors.New("compression is not keeping up"))
	}
}

func (s *Store) compressor() {
	defer close(s.compressDone)
	var encoder *zstd.Encoder
	for {
		var k key
		select {
		case k = <-s.toCompress:
		case <-s.stop:
			if len(s.toCompress) == 0 || s.abandon.Load() {
				return
			}
			continue
		}
		if encoder == nil {
			lowerPriority()
			// With a concurrency of 1 all the work is done on this thread.
			encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
				zstd.WithWindowSize(zstdWindow), zstd.WithLowerEncoderMem(true)) // only bad options fail
		}
		s.compress(k, encoder)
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
	s.yield.Store(false)
	s.mu.Unlock()

	err := s.encode(c, encoder)
	if err == nil {
		err = s.swap(k)
	}
	undoErr := s.settleCompression(k)
	s.mu.Lock()
	if err == nil {
		s.counts.Compressed++
	} else {
		s.counts.CompressionSkipped++
	}
	s.mu.Unlock()
	s.release(c)
	if err = cmp.Or(undoErr, err); err != nil && !errors.Is(err, errGaveWay) && !errors.Is(err, fs.ErrNotExist) {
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
	out, err := create(c.growing)
	if err != nil {
		return err
	}
	encoder.Reset(&reservingWriter{store: s, claim: c, file: out, total: c.base})
	_, err = io.Copy(encoder, in)
	if err = cmp.Or(err, encoder.Close()); err == nil {
		err = cmp.Or(os.Chtimes(c.growing, time.Time{}, info.ModTime()), out.Sync()) // retention goes by that time
	}
	return cmp.Or(err, out.Close())
}

// swap publishes the compressed file beside the original. The mark tells that
// state from a copy that someone made with the zstd command.
func (s *Store) swap(k key) error {
	if exists(s.published(k, extZstd)) {
		return errGaveWay
	}
	if err := writeSynced(s.hidden(k, extSwap), nil); err != nil {
		return err
	}
	return os.Rename(s.hidden(k, extZstd), s.published(k, extZstd))
}

// settleCompression finishes a compression that got as far as swap, and undoes any other.
func (s *Store) settleCompression(k key) error {
	if exists(s.hidden(k, extSwap)) && regular(s.published(k, extZstd)) != nil {
		if err := syncPath(s.folder(k)); err != nil {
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
	file  *os.File
	total int64
}

func (w *reservingWriter) Write(b []byte) (int, error) {
	if w.store.yield.Load() || w.store.abandon.Load() {
		return 0, errGaveWay
	}
	w.total += int64(len(b))
	if err := w.store.grow(w.claim, w.total); err != nil {
		return 0, err
	}
	return w.file.Write(b)
}
