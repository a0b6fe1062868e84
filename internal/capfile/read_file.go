package capfile

import (
	"errors"
	"fmt"
	"io"

	"github.com/rocecap/rocecap/internal/text"
)

const magicLength = 4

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
	links  []link
	pcap   pcapVariant
	frames uint64
	// unnumbered counts the blocks, since the last frame, that hold no frame but take a frame number.
	unnumbered uint64
	// pending is handed out with the file's next frame.
	pending Metadata
	// holesEnd is that of the last of its holes.
	holesEnd int64
	qps      qpReader
	repeats  repeats
	// warnedOfComment keeps the warnings about damaged comments to one for each file.
	warnedOfComment bool

	// filter is that of its first interface, and keeps ranks how much that has of each frame.
	filter string
	keeps  int64
	// earliest and latest are the times of its frames.
	earliest, latest int64
	// begun is set once its first interface has been read, and ports is a hash of its port comments.
	begun bool
	ports uint64
	// end is the time of its latest statistics.
	end int64
	// previous is the time of the frame before, and wentBack is set once a frame was earlier than that.
	previous int64
	wentBack bool

	catalog *catalog
	index   int
	input   input
}

func (f *file) about() *FileInfo { return &f.catalog.info.Files[f.index] }

func (f *file) part() *Part { return &f.catalog.parts[f.index] }

// openFile reads only far enough to know the format.
func openFile(c *catalog, index, bufferSize int, wait func()) (*file, error) {
	f := &file{catalog: c, index: index}
	from, err := f.input.open(f.about().Path, wait)
	if err != nil {
		f.input.close()
		return nil, CannotRead(f.about().Path, err)
	}
	f.window = window{from: from, buf: takeBuffer(bufferSize)}
	if err := f.recognize(); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// openAside opens a file for a reading of its own, which no Info tells of, and which passes over comments.
func openAside(path string, bufferSize int) (*file, error) {
	return openFile(&catalog{info: Info{Files: []FileInfo{{Path: path}}}, parts: make([]Part, 1), skipsComments: true}, 0, bufferSize, func() {})
}

func (f *file) close() {
	f.input.close()
	f.repeats.stop()
	f.release()
}

func (f *file) recognize() error {
	about := f.about()
	err := f.need(magicLength)
	if about.Compression = compressionOf(f.bytes()); about.Compression != "" {
		f.input.decompress(&f.window, about.Compression)
		if err = f.need(magicLength); errors.Is(f.err, io.ErrUnexpectedEOF) && err != nil {
			return CannotRead(about.Path, fmt.Errorf("its %s data is cut short before the first frame; copy it again", about.Compression))
		}
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
	case err != nil:
		return f.explain(err)
	case le.Uint32(f.bytes()) == blockSection:
		about.Format, f.next = Pcapng.String(), f.nextBlock
		return nil
	case f.recognizePcap():
		about.Format, f.next = Pcap.String(), f.firstPcapRecord
		return nil
	}
	return CannotRead(about.Path, notCaptureError{notACapture(f.bytes())})
}

// finish closes a file that has ended with err, and returns an error unless that was its end.
func (f *file) finish(err error) error {
	f.close()
	whole := errors.Is(err, io.EOF)
	f.endSection(whole)
	about := f.about()
	about.Frames, f.part().earliest, f.part().latest = f.frames, f.earliest, f.latest
	if whole {
		return nil
	}
	f.catalog.lossUnknown = true
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		return f.explain(err)
	}
	about.CutShort = true
	f.catalog.warn(fmt.Sprintf("%s is cut short at %s, after %s: it is still being written, or the capture or the copy was interrupted",
		nameOf(about.Path), f.where(), text.Count(f.frames, "frame")))
	return nil
}
