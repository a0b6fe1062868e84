package capfile

import (
	"bytes"
	"errors"
	"io"
)

const (
	// manyFiles is how many may hold a decompressor, which takes up to a MiB.
	manyFiles = 32
	// parkedLimit is how far into a file it is still cheap to decompress it again from its start.
	parkedLimit = 256 << 10
)

// shrink gives up a buffer that the file's header has made large, and what has been read ahead into it.
func (f *file) shrink() {
	if f.about().Compression != "" && len(f.buf) > tinyBuffer && (f.err == nil || errors.Is(f.err, io.EOF)) {
		f.record.Data, f.input.unpacked = bytes.Clone(f.record.Data), f.offset()
		f.release()
		f.buf, f.err = make([]byte, tinyBuffer), nil
	}
}

// park lets go of a compressed file and its decompressor, and takes them again for each read. So thousands of small
// files whose times overlap cost only their buffers.
func (f *file) park() {
	about := f.about()
	if about.Compression == "" || f.err != nil && !errors.Is(f.err, io.EOF) {
		return
	}
	offset, frameBytes := f.input.unpacked, f.input.frameBytes
	f.input.close()
	f.input.frameBytes = frameBytes
	f.from = readerFunc(func(b []byte) (int, error) {
		from, err := f.input.open(about.Path, func() {})
		if err != nil {
			return 0, err
		}
		again := window{from: from, buf: b}
		if f.input.decompress(&again, about.Compression); again.err != nil {
			return 0, again.err
		}
		if _, err := io.CopyN(io.Discard, again.from, offset); err != nil {
			return 0, io.ErrUnexpectedEOF
		}
		f.from = again.from
		n, err := f.from.Read(b)
		if err == nil && offset < parkedLimit {
			f.park()
		}
		return n, err
	})
}
