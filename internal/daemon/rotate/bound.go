package rotate

import (
	"slices"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// statisticsBytes covers an interface's statistics, and the two gaps that a file takes however little room it has.
	statisticsBytes = 1<<10 + 2*gapBytes
	// minFrameRoom is what every file has for its first frame. It holds all headers, and a CM message.
	minFrameRoom = 1 << 10
	// tableShare is the part of a file that QPs may take ahead of its frames.
	tableShare = 4
	// mostOwedRoom is what a file keeps free for the QPs that its next frame may ask for.
	mostOwedRoom = 32 << 10
)

// bound keeps a file within its limit, whatever it has to hold.
type bound struct {
	// reserved is for the file's end and its gaps, and waiting for the QPs that no frame has carried yet.
	reserved, waiting int64
	// owed is nil unless the QP table is too large for the file. It then has the table by local and remote QPN, and a
	// QP goes into the file with the first frame to either. An empty entry is a QPN that has had its frame.
	owed map[uint32][]*owedQP
	// unused counts the QPs of owed that are not in the file.
	unused uint64
	// owedRoom is 0 while owed is nil.
	owedRoom int64
	packet   roce.Packet
}

type owedQP struct {
	packet.QP
	used bool
}

// headerQPs returns the table if there is room for it, and otherwise leaves it for the frames to ask for.
func (b *bound) headerQPs(table []packet.QP, limit int64) []packet.QP {
	if size := capfile.TableSize(table); size <= limit/tableShare {
		b.waiting = size
		return table
	}
	b.owed, b.owedRoom = make(map[uint32][]*owedQP, 2*len(table)), min(limit/tableShare, mostOwedRoom)
	for i := range table {
		b.owe(&table[i])
	}
	return nil
}

func (b *bound) owe(q *packet.QP) {
	entry := &owedQP{QP: *q}
	b.owed[q.LQPN] = append(b.owed[q.LQPN], entry)
	if q.RQPN != 0 && q.RQPN != q.LQPN {
		b.owed[q.RQPN] = append(b.owed[q.RQPN], entry)
	}
	b.unused++
}

func (b *bound) hadFrame(qpn uint32) bool {
	entries, ok := b.owed[qpn]
	return ok && len(entries) == 0
}

// room is how many more bytes the file may take.
func (f *file) room() int64 {
	if f.bound.waiting > 0 && !f.out.QPsWait() {
		f.bound.waiting = 0
	}
	return f.limit - f.out.Size() - f.bound.reserved - f.bound.waiting - f.bound.owedRoom
}

// needWithin returns the room that m and a frame need in a file with a bound. QPs alone never start a file.
func (m *metadata) needWithin(limit int64, frameSize int) int64 {
	_, _, gaps := m.lost()
	need := int64(gaps * gapBytes)
	if frameSize > 0 {
		need += int64(frameSize) + frameAllowance
		if len(m.qps) > 0 {
			need += min(capfile.TableSize(m.qps), limit/tableShare)
		}
	}
	return need
}

// trim cuts m down to what the file has room for beside a frame.
func (f *file) trim(m *metadata, frameSize int) {
	room := f.room()
	if frameSize > 0 {
		room -= int64(frameSize) + frameAllowance
	}
	if _, _, gaps := m.lost(); int64(gaps*gapBytes) > room {
		for i := range m.losses {
			m.losses[i].joinGaps()
		}
	}
	_, _, gaps := m.lost()
	if b := f.bound; b.owed != nil {
		m.qps = slices.DeleteFunc(slices.Clone(m.qps), func(q packet.QP) bool {
			later := !b.hadFrame(q.LQPN) && !b.hadFrame(q.RQPN)
			if later {
				b.owe(&q)
			}
			return later
		})
	}
	kept := f.bound.fitting(m.qps, room-int64(gaps*gapBytes))
	m.qps, m.qpsOmitted = kept, m.qpsOmitted+uint64(len(m.qps)-len(kept))
}

// fitting returns the newest of the QPs that have room, and counts them as waiting.
func (b *bound) fitting(qps []packet.QP, room int64) []packet.QP {
	for ; len(qps) > 0; qps = qps[(len(qps)+3)/4:] {
		if size := capfile.TableSize(qps); size <= room {
			b.waiting += size
			break
		}
	}
	return qps
}

// joinGaps makes one gap of them all.
func (l *loss) joinGaps() {
	for ; len(l.gaps) > 1; l.gaps = l.gaps[1:] {
		earlier, gap := l.gaps[0], &l.gaps[1]
		gap.From, gap.To, gap.Frames = min(gap.From, earlier.From), max(gap.To, earlier.To), gap.Frames.Plus(earlier.Frames)
	}
}

// admit cuts a frame that is too long for a whole file, and adds the QPs that the file owes it.
func (f *file) admit(frame *packet.Frame) {
	room := f.room() - frameAllowance
	if longest := max(room, minFrameRoom); int64(len(frame.Data)) > longest {
		frame.Data, frame.Length = frame.Data[:longest], max(frame.Length, uint32(len(frame.Data)))
	}
	b := f.bound
	if b.owed == nil || !b.packet.ParseWrapped(f.out.Interfaces()[frame.Interface].Link, frame.Data) {
		return
	}
	qps := b.take(nil, b.packet.QPN)
	if deth, ok := b.packet.DETH(); ok {
		qps = b.take(qps, deth.SourceQPN)
	}
	if len(qps) > 0 {
		kept := b.fitting(qps, b.owedRoom+room-int64(len(frame.Data)))
		f.out.AddQPs(kept)
		b.unused -= uint64(len(kept))
	}
}

// take appends the QPs with that number that the file has not asked for yet.
func (b *bound) take(qps []packet.QP, qpn uint32) []packet.QP {
	entries := b.owed[qpn]
	for _, entry := range entries {
		if !entry.used {
			qps, entry.used = append(qps, entry.QP), true
		}
	}
	if len(entries) > 0 {
		b.owed[qpn] = nil
	}
	return qps
}
