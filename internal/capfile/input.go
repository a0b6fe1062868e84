package capread

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/term"
)

// maxZstdWindow is the most that the zstd command itself accepts unasked.
const maxZstdWindow = 128 << 20

// source is an open file, and its decompressor if it has one.
type source struct {
	file *os.File
	zstd *zstd.Decoder
}

// pipe tells of each read, since it may block.
type pipe struct {
	io.Reader
	wait func()
}

func (p pipe) Read(b []byte) (int, error) {
	p.wait()
	return p.Reader.Read(b)
}

func (s *source) open(path string, wait func()) (io.Reader, error) {
	file := os.Stdin
	if path != Stdin {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		s.file = file
	}
	stat, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case stat.IsDir():
		return nil, errors.New("it is a folder; name the capture files in it")
	case stat.Mode().IsRegular():
		return file, nil
	case stat.Mode()&os.ModeCharDevice != 0 && term.IsTerminal(int(file.Fd())):
		return nil, errors.New("it is a terminal; pipe a capture in, or name a file")
	}
	return pipe{file, wait}, nil
}

func compressionOf(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return "gzip"
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")),
		len(head) >= 4 && le.Uint32(head)&^0xf == 0x184d2a50: // a skippable frame, as pzstd starts with
		return "zstd"
	}
	return ""
}

// decompress makes the window show what its stream holds. An error shows at the next read.
func (s *source) decompress(w *window, compression string) {
	packed := bufio.NewReaderSize(io.MultiReader(bytes.NewReader(bytes.Clone(w.bytes())), w.from), min(len(w.buf), smallBuffer))
	*w = window{buf: w.buf}
	if compression == "gzip" {
		w.from, w.err = gzip.NewReader(packed)
		return
	}
	// One goroutine: the decoder then reads no further ahead than it must.
	s.zstd, w.err = zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	w.from = s.zstd
}

func (s *source) close() {
	if s.zstd != nil {
		s.zstd.Close()
	}
	if s.file != nil {
		_ = s.file.Close() // only read from
	}
	*s = source{}
}
