package mpi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/roce"
)

const tcpJob = "../../../test/mpi/testdata/5.0-tcp-sessions.pcap.zst"

// recordedSegments returns those with data.
func recordedSegments(t testing.TB) (segments []roce.Segment) {
	reader, err := capfile.Open([]string{tcpJob})
	for err == nil {
		var r *capfile.Record
		if r, err = reader.Next(); err == nil {
			if s, ok := roce.ParseSegment(r.Link, slices.Clone(r.Data), int(r.Length)); ok && s.Length > 0 {
				segments = append(segments, s)
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return segments
}

func decodeSegments(segments []roce.Segment) *Summary {
	d := New()
	for i := range segments {
		d.tcp.add(&segments[i], uint64(i+1))
	}
	return d.Finish(nil)
}

// sameMessages leaves out what depends on the order of the frames.
func sameMessages(a, b *Summary) bool {
	set := func(s *Summary) map[Message]int {
		all := map[Message]int{}
		for _, m := range s.First {
			m.Frame = 0
			all[m]++
		}
		return all
	}
	return a.Counts == b.Counts && reflect.DeepEqual(a.Pairs, b.Pairs) && reflect.DeepEqual(set(a), set(b))
}

// resegment sends the same streams in other pieces, which come late and overlap, with sequence numbers that wrap.
func resegment(segments []roce.Segment, random *rand.Rand) (out []roce.Segment) {
	type stream struct {
		roce.Segment
		bytes []byte
	}
	var streams []*stream
	for _, s := range segments {
		i := slices.IndexFunc(streams, func(o *stream) bool { return o.Src == s.Src && o.Dst == s.Dst })
		if i < 0 {
			i, streams = len(streams), append(streams, &stream{Segment: s})
		}
		streams[i].bytes = append(streams[i].bytes[:s.Seq-streams[i].Seq], s.Data...)
	}
	shift := -streams[0].Seq - random.Uint32N(100_000)
	var handshakes []roce.Segment
	for _, s := range streams {
		piece := func(from, to int) roce.Segment {
			to = min(to, len(s.bytes))
			return roce.Segment{Src: s.Src, Dst: s.Dst, Seq: s.Seq + shift + uint32(from), Ack: s.Ack + shift, Data: s.bytes[from:to], Length: to - from}
		}
		// Only an answer can have data behind it.
		isAnswer := slices.ContainsFunc(handshakes, func(o roce.Segment) bool { return o.Src == s.Dst && o.Dst == s.Src })
		if handshakes = append(handshakes, piece(0, roce.MPIHandshakeLen)); isAnswer {
			handshakes[len(handshakes)-1] = piece(0, roce.MPIHandshakeLen+random.IntN(100))
		}
		for at := roce.MPIHandshakeLen; at < len(s.bytes); {
			next := at + 1 + random.IntN([]int{7, 100, 1500, 65000}[random.IntN(4)])
			if out = append(out, piece(at, next)); random.IntN(5) == 0 {
				out = append(out, piece(max(at-random.IntN(2000), 0), next+random.IntN(2000)))
			}
			at = next
		}
	}
	for i := range out {
		j := min(i+random.IntN(8), len(out)-1)
		out[i], out[j] = out[j], out[i]
	}
	if random.IntN(2) == 0 { // An answer can be ahead of its handshake in a merge of two hosts' files.
		for i := range handshakes {
			handshakes[i].Data, handshakes[i].Length = handshakes[i].Data[:roce.MPIHandshakeLen], roce.MPIHandshakeLen
		}
		slices.Reverse(handshakes)
	}
	return slices.Concat(handshakes, out, handshakes)
}

func TestEachMessageCountsOnceHoweverTCPSendsIt(t *testing.T) {
	segments := recordedSegments(t)
	want := decodeSegments(segments)
	if want.Messages < 100 || len(want.Undecoded) > 0 {
		t.Fatalf("as recorded: %+v", want)
	}
	for seed := range uint64(40) {
		if got := decodeSegments(resegment(segments, rand.New(rand.NewPCG(seed, 16)))); !sameMessages(got, want) || len(got.Undecoded) > 0 || !slices.Equal(got.Notes, want.Notes) {
			t.Errorf("seed %d: %+v, with %v and %q, and not %+v", seed, got.Counts, got.Undecoded, got.Notes, want.Counts)
		}
	}
}

func TestAHoleLosesMessagesOnlyOnTheRecord(t *testing.T) {
	segments := recordedSegments(t)
	whole, harmless := decodeSegments(segments), 0
	known := func(m Message) bool {
		return slices.ContainsFunc(whole.First, func(o Message) bool {
			return o.Communicator == m.Communicator && o.From == m.From && (o.To == m.To || m.To == UnknownRank) && o.Tag == m.Tag && o.Bytes == m.Bytes
		})
	}
	for lost, s := range segments {
		got := decodeSegments(slices.Delete(slices.Clone(segments), lost, lost+1))
		isLast := !slices.ContainsFunc(segments[lost+1:], func(o roce.Segment) bool { return o.Src == s.Src && o.Dst == s.Dst })
		switch {
		case slices.ContainsFunc(got.First, func(m Message) bool { return !known(m) }):
			t.Errorf("without segment %d, a message is made up: %+v", lost, got.First)
		case got.Messages == whole.Messages && len(got.Undecoded) == 0:
			harmless++
		case len(got.Undecoded) == 0 && !isLast:
			t.Errorf("without segment %d, %d of %d messages are left, and nothing is said", lost, got.Messages, whole.Messages)
		}
	}
	if harmless < 20 {
		t.Errorf("only %d holes, which is too few for those within data, cost no message", harmless)
	}
}

func TestWithoutHandshakesNothingIsDecoded(t *testing.T) {
	segments := slices.DeleteFunc(recordedSegments(t), func(s roce.Segment) bool { return roce.IsMPIHandshake(s.Data) })
	if s := decodeSegments(segments); s.Messages > 0 || !slices.Equal(s.Undecoded, []Undecoded{{reasons[noHandshake], uint64(len(segments)), 1}}) {
		t.Errorf("%+v", s)
	}
}

func TestAShortSnapLengthKeepsTheHeadersThatBeginSegments(t *testing.T) {
	segments := recordedSegments(t)
	want := decodeSegments(segments)
	for i := range segments {
		segments[i].Data = segments[i].Data[:min(len(segments[i].Data), 100)]
	}
	if got := decodeSegments(segments); !sameMessages(got, want) {
		t.Errorf("%+v, with %v, and not %+v", got.Counts, got.Undecoded, want.Counts)
	}
}

func handshakeOf(number uint32) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, 7|uint64(number)<<32), roce.MPIMagic...), 0, 0, 0)
}

// talker makes the streams of processes of one job, each pair on a connection of its own.
type talker struct {
	segments []roce.Segment
	next     map[[2]uint16]uint32
}

func (k *talker) put(from, to uint16, data []byte) {
	address := func(n uint16) netip.AddrPort { return netip.AddrPortFrom(netip.IPv6Loopback(), n) }
	k.segments = append(k.segments, roce.Segment{Src: address(from), Dst: address(to), Seq: k.next[[2]uint16{from, to}], Data: data, Length: len(data)})
	k.next[[2]uint16{from, to}] += uint32(len(data))
}

func (k *talker) send(from, to uint16, headers ...[]byte) {
	if k.next == nil {
		k.next = map[[2]uint16]uint32{}
	}
	if k.next[[2]uint16{from, to}] == 0 {
		k.put(from, to, handshakeOf(uint32(from)))
		k.put(to, from, handshakeOf(uint32(to)))
	}
	body := slices.Concat(headers...)
	k.put(from, to, append(le.AppendUint32([]byte{body[0], frameSend, 0, 0}, uint32(len(body))), body...))
}

func (k *talker) routes() (routes []string) {
	for _, m := range decodeSegments(k.segments).First {
		routes = append(routes, fmt.Sprintf("%d: %s>%s", m.Communicator, m.From, m.To))
	}
	return routes
}

func match(communicator uint16, rank uint32) []byte {
	return append(le.AppendUint32(le.AppendUint16([]byte{ob1Match, 0}, communicator), rank), 7, 0, 0, 0, 1, 0)
}

func TestAnIdThatIsUsedAgainGivesNoReceiver(t *testing.T) {
	var twoRanks, oneRank talker
	twoRanks.send(0, 1, match(3, 0))
	twoRanks.send(1, 2, match(3, 1))
	twoRanks.send(0, 2, match(3, 2))
	oneRank.send(0, 1, match(3, 2))
	oneRank.send(1, 2, match(3, 2))
	var remade talker
	remade.send(1, 0, match(3, 1))
	for from := range uint16(2) {
		agreeing := match(world, uint32(from))
		le.PutUint32(agreeing[8:], 1<<32+firstNonBlockingTag)
		remade.send(from, 1-from, agreeing)
	}
	remade.send(0, 1, match(3, 0))
	if got := remade.routes(); !slices.Equal(got, []string{"3: 1>?", "0: 0>1", "0: 1>0", "3: 0>?"}) {
		t.Errorf("around the making of a communicator, the messages went %q", got)
	}
	if got := slices.Concat(twoRanks.routes(), oneRank.routes()); !slices.Equal(got, []string{"3: 0>?", "3: 1>?", "3: 2>?", "3: 2>?", "3: 2>?"}) {
		t.Errorf("the messages went %q", got)
	}
}

func TestACommunicatorHasOneNumberThoughItsProcessesHaveTheirOwn(t *testing.T) {
	introduce := func(global byte, own uint16, rank uint32) []byte {
		header := make([]byte, ob1Layouts[ob1Communicator].Size)
		header[0], header[8], header[24], header[28] = ob1Communicator, global, byte(own), byte(rank)
		return header
	}
	var k talker
	for global := range byte(2) {
		first, second := 4+uint16(global), 3+uint16(global)
		k.send(0, 1, introduce(global, first, 0), match(0xffff, 0))
		k.send(1, 0, introduce(global, second, 1))
		k.send(0, 1, match(second, 0))
		k.send(1, 0, match(first, 1))
	}
	if got := k.routes(); !slices.Equal(got, []string{"4: 0>1", "4: 0>1", "4: 1>0", "5: 0>1", "5: 0>1", "5: 1>0"}) {
		t.Errorf("the messages went %q", got)
	}
}

func TestTheCutEndOfAStreamIsUndecoded(t *testing.T) {
	var k talker
	k.send(0, 1, match(0, 0))
	k.segments[len(k.segments)-1].Length += 220
	if s := decodeSegments(k.segments); s.Messages != 1 || !slices.Equal(s.Undecoded, []Undecoded{{reasons[afterHole], 220, 3}}) {
		t.Errorf("%+v", s)
	}
}

func TestSegmentsBehindHolesTakeBoundedMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	d, data, frame := New(), make([]byte, 60_000), uint64(0)
	add := func(port uint16, seq uint32, data []byte) {
		frame++
		d.tcp.add(&roce.Segment{Src: netip.AddrPortFrom(netip.IPv6Loopback(), port), Seq: seq, Data: data, Length: len(data)}, frame)
	}
	for port := range uint16(100) {
		add(port, 0, handshakeOf(0))
		for i := range uint32(100) {
			add(port, 100+60_001*i, data)
		}
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	if s, grown := d.Finish(nil), after.HeapAlloc-min(after.HeapAlloc, before.HeapAlloc); grown > 160<<20 || len(s.Undecoded) == 0 {
		t.Errorf("600 MB behind holes take %d MiB, and give %+v", grown>>20, s)
	}
}

// FuzzStream wants the same result whether the bytes come together or one by one.
func FuzzStream(f *testing.F) {
	for _, s := range recordedSegments(f) {
		f.Add(s.Data[:min(len(s.Data), 200)])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = append(handshakeOf(1), data...)
		var results [2]*Summary
		for i, step := range []int{len(data), 1} {
			segments := []roce.Segment{{Data: data[:roce.MPIHandshakeLen], Length: roce.MPIHandshakeLen, Dst: netip.AddrPortFrom(netip.IPv6Loopback(), 1)}}
			for at := 0; at < len(data); at += step {
				s := segments[0]
				s.Seq, s.Data, s.Length = uint32(at), data[at:at+step], step
				segments = append(segments, s)
			}
			results[i] = decodeSegments(segments)
		}
		if !sameMessages(results[0], results[1]) {
			t.Errorf("together: %+v\none by one: %+v", results[0], results[1])
		}
	})
}

func FuzzFrame(f *testing.F) {
	reader, err := capfile.Open([]string{tcpJob})
	for n := 0; err == nil && n < 30; n++ {
		var r *capfile.Record
		if r, err = reader.Next(); err == nil {
			f.Add(slices.Clone(r.Data[:min(len(r.Data), 200)]), uint16(r.Length))
		}
	}
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, data []byte, length uint16) {
		d, r := New(), capfile.Record{Link: 1}
		r.Data, r.Length = data, uint32(length)
		for r.Number = 1; r.Number <= 2; r.Number++ {
			d.Other(&r)
		}
		if s := d.Finish(nil); s.Messages*uint64(tcpFraming.Size+ob1Layouts[ob1Match].Size) > uint64(len(data)) {
			t.Errorf("%d bytes hold %d messages", len(data), s.Messages)
		}
	})
}
