package capread

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/rocecap/rocecap/internal/capfile"
)

const magicLength = 4

var le = binary.LittleEndian

// byteOrder is true for big-endian. Unlike binary.ByteOrder, its methods are inlined.
type byteOrder bool

func (big byteOrder) u16(b []byte) uint16 {
	if big {
		return bits.ReverseBytes16(le.Uint16(b))
	}
	return le.Uint16(b)
}

func (big byteOrder) u32(b []byte) uint32 {
	if big {
		return bits.ReverseBytes32(le.Uint32(b))
	}
	return le.Uint32(b)
}

func (big byteOrder) u64(b []byte) uint64 {
	if big {
		return bits.ReverseBytes64(le.Uint64(b))
	}
	return le.Uint64(b)
}

// file is one input that is being read.
type file struct {
	window
	order byteOrder
	// next reads up to the next frame, and leaves it in record.
	next   func() error
	record Record
	// at is the offset of the record or block that is being read.
	at int64
	// links are the interfaces of the current section.
	links []link
	pcap  pcapVariant
	// unnumbered counts the blocks since the last frame handed out that hold
	// none and yet take a frame number.
	frames, unnumbered uint64
	news               News
	qps                capfile.QPReader
	// complained is set once a comment has been warned of.
	complained bool

	catalog *catalog
	index   int
	source  source
}

func (f *file) about() *FileInfo { return &f.catalog.info.Files[f.index] }

// openFile reads only far enough to know the format.
func openFile(c *catalog, index, bufferSize int, wait func()) (*file, error) {
	f := &file{catalog: c, index: index}
	from, err := f.source.open(f.about().Path, wait)
	if err != nil {
		f.source.close()
		return nil, cannotRead(f.about().Path, err)
	}
	f.window = window{from: from, buf: make([]byte, bufferSize)}
	if err := f.recognize(); err != nil {
		f.source.close()
		return nil, err
	}
	return f, nil
}

func (f *file) recognize() error {
	about := f.about()
	err := f.need(magicLength)
	if about.Compression = compressionOf(f.bytes()); about.Compression != "" {
		f.source.decompress(&f.window, about.Compression)
		if err = f.need(magicLength); errors.Is(f.err, io.ErrUnexpectedEOF) && err != nil {
			return cannotRead(about.Path, fmt.Errorf("its %s data is cut short before the first frame; copy it again", about.Compression))
		}
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
	case err != nil:
		return f.explain(err)
	case le.Uint32(f.bytes()) == blockSection:
		about.Format, f.next = capfile.Pcapng.String(), f.nextBlock
		return nil
	case f.recognizePcap():
		about.Format, f.next = capfile.Pcap.String(), f.firstPcapRecord
		return nil
	}
	return cannotRead(about.Path, notACapture(f.bytes()))
}

// finish closes a file that has ended with err, and returns an error unless that was its end.
func (f *file) finish(err error) error {
	f.source.close()
	whole := errors.Is(err, io.EOF)
	f.endSection(whole)
	about := f.about()
	about.Frames = f.frames
	if whole {
		return nil
	}
	f.catalog.lossUnknown = true
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		return f.explain(err)
	}
	about.CutShort = true
	f.catalog.warn(fmt.Sprintf("%s is cut short at %s, after %s: it is still being written, or the capture or the copy was interrupted",
		nameOf(about.Path), f.where(), frames(f.frames)))
	return nil
}
