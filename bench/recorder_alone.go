//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// queuedFrames fill the ring in their first half, and the second half is timed.
	queuedFrames, queuedBatch = 8 << 20, 256
	// frameTime is that of 4,096 bytes of payload at 400 Gb/s.
	frameTime = 84
)

// queued is headers that wait in memory, each in a slot of its own.
type queued [][64]byte

// recorderWorkers times one thread that parses frames and adds them, with the recorder's workers beside it.
func recorderWorkers(ctx context.Context, s *setup) ([]target, error) {
	l, frames := newConnectionLap(usualConnections, verbsFrameSize), make(queued, queuedFrames)
	for i := range frames {
		copy(frames[i][:], l.take())
	}
	times := make([]sample, 2)
	err := s.interleave(ctx, len(times), func(_, i int) error {
		r, err := recorder.New(config.DefaultRecorderMemory, i+1)
		if err != nil {
			return err
		}
		defer r.Close()
		half := len(frames) / 2
		frames[:half].addTo(r, 1)
		start := time.Now()
		frames[half:].addTo(r, int64(half)*frameTime)
		times[i] = append(times[i], float64(time.Since(start))/float64(half))
		return nil
	})
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(s.out, "\nThe headers of %d connections wait in memory. One thread parses them and hands them out, and it shares the CPUs with the workers.\n", usualConnections)
	return []target{{name: "two workers against one, 1.7 times as fast", measured: times[1].median(), reference: times[0].median(), unit: "ns", limit: 1 / 1.7}},
		printTable(s.out, [][]string{{"Workers", "wall clock, ns a frame"}, {"1", times[0].String()}, {"2", times[1].String()}})
}

// addTo works as the daemon does, and returns when all the frames are in.
func (q queued) addTo(r *recorder.Recorder, now int64) {
	var packets [flow.PrefetchGroup]roce.Packet
	f := packet.Frame{Filters: 1, Length: verbsFrameSize, Time: now}
	for batch := range slices.Chunk(q, queuedBatch) {
		for group := range slices.Chunk(batch, len(packets)) {
			for i := range group {
				packets[i].Parse(group[i][:])
			}
			r.Prefetch(packets[:len(group)])
			for i := range group {
				f.Data, f.Time = packets[i].Headers(), f.Time+frameTime
				r.Add(&f, packet.LinkEthernet, &packets[i])
			}
		}
		r.EndBatch()
		r.Stalls(f.Time)
	}
	r.Stats()
}

// recorderDensity compares what the ring takes for a frame with storing each whole behind a record of 40 bytes, at a multiple of 8.
func recorderDensity(_ context.Context, s *setup) ([]target, error) {
	const memory, messageFrames, mtu, plainRecord = 32 << 20, 16, 4096, 40
	r, err := recorder.New(memory, 1)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	random := rand.New(rand.NewPCG(4, 4))
	all, payload := connectToPeers(fewConnections, random), make([]byte, mtu)
	sent, ids := make([]int, len(all)), make([][2]uint16, len(all))
	var times []int64
	var p roce.Packet
	now, plain := int64(1e18), 0
	add := func(frame []byte, id *uint16) {
		*id++
		setIPID(frame, *id)
		p.Parse(frame)
		now += frameTime + random.Int64N(frameTime)
		r.Add(&packet.Frame{Data: p.Headers(), Time: now, Length: uint32(len(frame)), Filters: 1}, packet.LinkEthernet, &p)
		times, plain = append(times, now), plain+(plainRecord+p.HeaderEnd()+7)&^7
	}
	for range 2 * recorder.Capacity(memory, 1, 0) {
		i := random.IntN(len(all))
		c, place := &all[i], sent[i]%messageFrames
		c.request.Payload, c.request.Opcode, c.request.Flags.AckRequest = payload, roce.OpWriteMiddle, place == messageFrames-1
		switch place {
		case 0:
			c.request.Opcode, c.request.RETH = roce.OpWriteFirst, roce.RETH{Address: 0x7f00_0000_0000 + uint64(i<<30+sent[i]*mtu), RKey: c.request.QPN, Length: messageFrames * mtu}
		case messageFrames - 1:
			c.request.Opcode = roce.OpWriteLast
		}
		if add(c.send(), &ids[i][0]); place == messageFrames-1 {
			add(c.acknowledge(), &ids[i][1])
		}
		sent[i]++
	}
	gone, _ := slices.BinarySearch(times, r.Stats().Oldest+1)
	measured := float64(recorder.RingSize(memory, 1)) / float64(len(times)-gone)
	fmt.Fprintf(s.out, `
WRITEs of %d frames on %d connections, which take turns at random, with an ACK for each message and IPv4 identifications that count.
Their headers take %.1f bytes a frame in the ring. The reference is each whole, behind a record of %d bytes.
`, messageFrames, len(all), measured, plainRecord)
	return []target{{name: "memory for a frame's headers", measured: measured, reference: float64(plain) / float64(len(times)), unit: "bytes", limit: 0.2}}, nil
}

// setIPID changes an IPv4 identification that is 0, and the checksum with it.
func setIPID(frame []byte, id uint16) {
	const idAt, checksumAt = 14 + 4, 14 + 10
	sum := uint32(^binary.BigEndian.Uint16(frame[checksumAt:])) + uint32(id)
	binary.BigEndian.PutUint16(frame[idAt:], id)
	binary.BigEndian.PutUint16(frame[checksumAt:], ^uint16(sum+sum>>16))
}
