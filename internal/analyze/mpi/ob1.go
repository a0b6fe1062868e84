package mpi

import (
	"math"

	"github.com/rocecap/rocecap/roce"
)

// ob1Reader follows the bytes that one end of a TCP connection sends. It keeps only the header that it is reading.
type ob1Reader struct {
	// process is 0 until the handshake has been read.
	process process
	header  []byte
	// need is the length that header must reach before more is known, and began is the frame of its first byte.
	need  int
	began uint64
	// rest counts the bytes up to the next header.
	rest uint64
	// lost is why nothing more can be read, or following.
	lost reason
}

// ob1Frame is a frame's headers.
type ob1Frame struct {
	// layout is nil unless it is a send that is known. header is then that layout's.
	layout *layout
	header []byte
	// data is the size of all that follows.
	data uint64
	// introduces is the header that gives a communicator's number, if one came first.
	introduces []byte
	// unknown is set for a send of another component, or in another byte order.
	unknown, closes bool
}

// read takes the next bytes, which a frame carried, and passes on each frame's headers once they are whole.
func (r *ob1Reader) read(data []byte, frame uint64, take func(f *ob1Frame, began uint64)) {
	for len(data) > 0 && r.lost == following {
		if r.rest > 0 {
			n := min(r.rest, uint64(len(data)))
			r.rest, data = r.rest-n, data[n:]
			continue
		}
		if len(r.header) == 0 {
			if r.need, r.began = tcpFraming.Size, frame; r.process == 0 {
				r.need = roce.MPIHandshakeLen
			}
		}
		n := min(r.need-len(r.header), len(data))
		if r.header, data = append(r.header, data[:n]...), data[n:]; len(r.header) == r.need {
			r.advance(take)
		}
	}
}

func (r *ob1Reader) advance(take func(*ob1Frame, uint64)) {
	if r.process == 0 {
		if r.process = processOf(r.header); !roce.IsMPIHandshake(r.header) || r.process == 0 {
			r.process, r.lost = 0, noHandshake
		}
		r.header = r.header[:0]
		return
	}
	f, need := parseFrame(r.header)
	switch {
	case need == 0:
		r.lost = unknownFraming
	case need > len(r.header):
		r.need = need
	default:
		take(&f, r.began)
		r.header, r.rest = r.header[:0], f.data
	}
}

// skip passes over bytes that the capture lacks. That loses nothing if they are all data.
func (r *ob1Reader) skip(n uint64) {
	if r.rest >= n {
		r.rest -= n
	} else if r.lost == following {
		r.lost = afterHole
	}
}

// parseFrame returns how many bytes the frame's headers take, as far as those in b show, or 0 if they are no frame's.
// The frame is valid if b has that many.
func parseFrame(b []byte) (f ob1Frame, need int) {
	need = tcpFraming.Size
	count, size := int(tcpFraming.Count.in(b)), tcpFraming.Data.in(b)
	switch kind := tcpFraming.Type.in(b); {
	case kind == frameSend && size <= math.MaxInt32:
		return parseSend(b, int(size))
	case kind == frameClose && size == 0:
		return ob1Frame{closes: true}, need
	case kind != framePut && kind != frameGet || count == 0 || count > tcpFraming.MostDescriptors:
		return f, 0
	case kind == framePut:
		for at := need; at+tcpFraming.DescriptorSize <= len(b); at += tcpFraming.DescriptorSize {
			length := tcpFraming.DescriptorLength.in(b[at:])
			if f.data += length; length >= maxMessage {
				return f, 0
			}
		}
	}
	return f, need + count*tcpFraming.DescriptorSize
}

func parseSend(b []byte, size int) (f ob1Frame, need int) {
	at, kind := tcpFraming.Size, byte(tcpFraming.Tag.in(b))
	if ob1Layouts[kind].Size == 0 {
		return ob1Frame{unknown: true, data: uint64(size)}, at
	}
	for {
		l := &ob1Layouts[kind]
		if need = at + l.Size; l.Size > size || f.introduces != nil && l.Starts == "" {
			return f, 0
		} else if need > len(b) {
			return f, need
		} else if b[at] != kind {
			return f, 0
		}
		size -= l.Size
		if f.layout, f.header, f.data = l, b[at:need], uint64(size); b[at+1]&ob1BigEndian != 0 {
			return ob1Frame{unknown: true, data: f.data}, need
		}
		if kind != ob1Communicator {
			return f, need
		}
		if f.introduces, at = f.header, need; size == 0 {
			return f, need
		} else if len(b) == need {
			return f, need + 1
		}
		kind = b[at]
	}
}

// process names a process within a capture: by its job and number over TCP, and by its UCX worker over RDMA. 0 is unknown.
type process uint64

func processOf(handshake []byte) process {
	return process(tcpFraming.Job.in(handshake)<<32 | tcpFraming.Process.in(handshake))
}

// worldRank is that of a process which a handshake has named.
func (p process) worldRank() Rank { return Rank(p & math.MaxInt32) }

func (p process) job() uint32 { return uint32(p >> 32) }
