package capfile

import (
	"fmt"
	"io"
	"os"
)

// maxRoomAttempts bounds how often frames are given up for the statistics.
const maxRoomAttempts = 4

// diskFile is an output that can be cut back after a failed write.
type diskFile struct {
	file *os.File
	// reader is the same file, or nil. The output may be write-only, as a redirected stdout is.
	reader *os.File
	// first and end are the offsets of the first frame, and past the last whole one.
	first, end int64
	// torn is set if the file could not be cut back, and may end inside a block.
	torn bool
}

// asDiskFile returns nil unless out is a regular file. The header must be written.
func asDiskFile(out io.Writer) *diskFile {
	file, ok := out.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	offset, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	d := &diskFile{file: file, first: offset, end: offset}
	if named, err := os.Stat(file.Name()); err == nil && os.SameFile(info, named) {
		d.reader, _ = os.Open(file.Name()) // without it a full disk costs the statistics, no more
	}
	return d
}

// cutBack ends the file after its last whole frame.
func (w *Writer) cutBack() {
	err := w.disk.file.Truncate(w.disk.end)
	if err == nil {
		_, err = w.disk.file.Seek(w.disk.end, io.SeekStart)
	}
	if err != nil {
		w.disk.torn = true
		w.err = fmt.Errorf("%w (and the file may end in part of a frame: %w)", w.err, cause(err))
	}
}

// forgetUnwritten uncounts the buffered frames that are not wholly in the
// first n bytes, and returns the length of those that are.
func (w *Writer) forgetUnwritten(n int) (whole int) {
	for start, end := 0, 0; start < len(w.buf); start = end {
		if w.format == Pcap {
			end += pcapRecordHeader + int(le.Uint32(w.buf[start+8:]))
		} else {
			end += int(le.Uint32(w.buf[start+4:]))
		}
		switch {
		case end <= n:
			whole = end
		case w.format == Pcap:
			w.links[0].written--
		default:
			w.forgetPacket(w.buf[start:end])
		}
	}
	return whole
}

// forgetPacket uncounts a packet block, and takes back the gaps that it
// carried, since they may lie among frames that stay.
func (w *Writer) forgetPacket(block []byte) {
	index := uint16(le.Uint32(block[8:]))
	count := &w.links[index].written
	options := block[packetHeader+padded(int(le.Uint32(block[20:]))):]
	_ = littleEndian.eachOption(options, func(code uint16, value []byte) { // only another program can have damaged them
		if code != optComment {
			return
		}
		comment, _ := parseAnnotation(string(value)) // free text has no kind
		switch comment.Kind {
		case kindContext:
			count = &w.links[index].context
		case kindQPs:
			w.qps.lose(comment)
		case kindGap:
			if gap, err := comment.Gap(index); err == nil {
				w.AddGap(gap)
			}
		}
	})
	*count--
}

// giveUpFrames cuts at least room bytes of frames off the file. If there are
// not that many, it keeps them all and returns false.
func (w *Writer) giveUpFrames(room int64) bool {
	d := w.disk
	target := d.end - room
	if d.torn || d.reader == nil || target < d.first {
		return false
	}
	for d.end > target {
		block := d.lastPacket(len(w.links))
		if block == nil {
			break
		}
		w.forgetPacket(block)
		d.end -= int64(len(block))
	}
	w.cutBack()
	return d.end <= target
}

// lastPacket reads the block before end. It returns nil unless that is a sound
// packet block: another program may have changed the file.
func (d *diskFile) lastPacket(interfaces int) []byte {
	var word [4]byte
	if _, err := d.reader.ReadAt(word[:], d.end-4); err != nil {
		return nil
	}
	size := int64(le.Uint32(word[:]))
	if size < packetHeader+packetTrailer || size > min(d.end-d.first, maxBlock) {
		return nil
	}
	block := make([]byte, size)
	if _, err := d.reader.ReadAt(block, d.end-size); err != nil {
		return nil
	}
	if le.Uint32(block) != blockPacket || int64(le.Uint32(block[8:])) >= int64(interfaces) ||
		int64(le.Uint32(block[20:])) > size-packetHeader-packetTrailer {
		return nil
	}
	return block
}
