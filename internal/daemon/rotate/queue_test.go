package rotate

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/packet"
)

func TestTheQueueKeepsOrderAtEverySize(t *testing.T) {
	var shared atomic.Int64
	q, random := newQueue(&shared), rand.New(rand.NewPCG(1, 2))
	data := bytes.Repeat([]byte("0123456"), packet.MaxLength)
	sizes := []int{0, 61, 4200, chunkSize - recordHeader, chunkSize, packet.MaxLength}
	var put, got []int
	onFrame := func(f *packet.Frame) {
		if got = append(got, len(f.Data)); !bytes.HasPrefix(data[f.Time:], f.Data) {
			t.Fatalf("record %d is garbled", len(got))
		}
	}
	onMetadata := func(m *metadata) { got = append(got, -int(m.qpsOmitted)) }
	for i := range 2000 {
		size := sizes[random.IntN(len(sizes))]
		switch random.IntN(6) {
		case 0:
			q.commit()
		case 1:
			q.consume(onFrame, onMetadata)
		case 2:
			if q.putMetadata(&metadata{qpsOmitted: uint64(i)}, ordinary) {
				put = append(put, -i)
			}
		default:
			if q.putFrame(&packet.Frame{Time: int64(i), Data: data[i : i+size]}, ordinary) {
				put = append(put, size)
			}
		}
	}
	q.close()
	for state := flowing; state != ended; {
		state = q.consume(onFrame, onMetadata)
	}
	if !slices.Equal(put, got) || shared.Load() != 0 {
		t.Errorf("put %d records and got %d; %d bytes are still held", len(put), len(got), shared.Load())
	}
}

func TestQueuesShareTheirRoom(t *testing.T) {
	f := packet.Frame{Data: make([]byte, 4000), Filters: 1}
	for _, turn := range []int{1, 1 << 20} { // all at once, and one after another
		var shared atomic.Int64
		var queues []*queue
		for range 32 {
			queues = append(queues, newQueue(&shared))
		}
		for before := int64(-1); before != shared.Load(); {
			before = shared.Load()
			for _, q := range queues {
				for range 40 * turn {
					if !q.putFrame(&f, ordinary) {
						break
					}
				}
			}
		}
		if shared.Load() > 40<<20 || queues[31].held.Load() < queueFloor || turn == 1 && shared.Load() > config.DefaultQueues {
			t.Errorf("turns of %d: %d bytes in all, %d in the last", turn, shared.Load(), queues[31].held.Load())
		}
	}
}
