package capfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/term"
)

// maxZstdWindow is the most that the zstd command itself accepts unasked.
const maxZstdWindow = 128 << 20

// Besides the frames' own bytes, a compressed file may expand to freeExpansion, and expansionRatio times what has been read
// of it. That covers record headers, options, comments and all other blocks, and so bounds the work that a small file can
// cause. Frames are exempt because a payload of zeros honestly shrinks to nothing.
const (
	freeExpansion  = 32 << 20
	expansionRatio = 200
)

// decoders have one goroutine each, so that they read no further ahead than they must.
var decoders = sync.Pool{New: func() any {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow)) // only bad options fail
	return decoder
}}

var errExpansion = errors.New("the expansion is past its limit")

// input is an open file, and its decompressor if it has one.
type input struct {
	file *os.File
	zstd *zstd.Decoder
	// packed and unpacked count the bytes into and out of the decompressor, and frameBytes those that were frames.
	packed, unpacked, frameBytes int64
}

// readerFunc makes a function an io.Reader.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(b []byte) (int, error) { return f(b) }

// pipe calls wait before each read, since that may block.
type pipe struct {
	io.Reader
	wait func()
}

func (p pipe) Read(b []byte) (int, error) {
	p.wait()
	return p.Reader.Read(b)
}

func (s *input) open(path string, wait func()) (io.Reader, error) {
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
func (s *input) decompress(w *window, compression string) {
	stream := io.MultiReader(bytes.NewReader(bytes.Clone(w.bytes())), w.from)
	packed := bufio.NewReaderSize(readerFunc(func(b []byte) (int, error) {
		n, err := stream.Read(b)
		s.packed += int64(n)
		return n, err
	}), tinyBuffer)
	var unpacked io.Reader
	*w = window{buf: w.buf, from: readerFunc(func(b []byte) (int, error) {
		if s.unpacked-s.frameBytes > freeExpansion+expansionRatio*s.packed {
			return 0, errExpansion
		}
		n, err := unpacked.Read(b)
		s.unpacked += int64(n)
		return n, err
	})}
	if compression == "gzip" {
		unpacked, w.err = gzip.NewReader(packed)
		return
	}
	s.zstd, _ = decoders.Get().(*zstd.Decoder)
	unpacked, w.err = s.zstd, s.zstd.Reset(packed)
}

func (s *input) close() {
	if s.zstd != nil {
		_ = s.zstd.Reset(nil) // It only lets go of the stream.
		decoders.Put(s.zstd)
	}
	if s.file != nil {
		_ = s.file.Close() // only read from
	}
	*s = input{}
}
