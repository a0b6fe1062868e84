package roce_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

func sendFrame(version roce.Version, src, dst string) []byte {
	b := roce.Builder{Version: version, Src: gid(src), Dst: gid(dst), QPN: 0x12, PSN: 7, Payload: []byte("hello")}
	return b.Append(nil)
}

func with(frame []byte, offset int, value ...byte) []byte {
	frame = bytes.Clone(frame)
	copy(frame[offset:], value)
	return frame
}

func inserted(frame []byte, offset int, value ...byte) []byte {
	return slices.Insert(bytes.Clone(frame), offset, value...)
}

func TestWhatCountsAsRoCE(t *testing.T) {
	v1 := sendFrame(roce.V1, "fe80::1", "fe80::2")
	v4 := sendFrame(roce.V2, "192.0.2.1", "192.0.2.2")
	v6 := sendFrame(roce.V2, "2001:db8::1", "2001:db8::2")
	for name, c := range map[string]struct {
		frame []byte
		want  bool
	}{
		"v1 with a meaningless GRH": {with(v1, 14, 0, 0, 0, 0, 0, 0, 0, 0), true},
		"IPv4 options":              {with(inserted(v4, 34, make([]byte, 40)...), 14, 0x4f), true},
		"IPv4 length of 0":          {with(v4, 16, 0, 0), true},
		"first fragment":            {with(v4, 20, 0x20, 0), true},
		"source port 0":             {with(v4, 34, 0, 0), true},
		"0x9100 and 0x88a8 tags":    {inserted(v4, 12, 0x91, 0, 0, 1, 0x88, 0xa8, 0, 2), true},
		"two 0x8100 tags":           {inserted(v1, 12, 0x81, 0, 0, 1, 0x81, 0, 0, 2), true},
		"IPv4 cut after the BTH":    {v4[:54], true},
		"IPv6 cut after the BTH":    {v6[:74], true},
		"v1 cut after the BTH":      {v1[:66], true},
		"IPv4 cut in the BTH":       {v4[:53], false},
		"IPv6 cut in the BTH":       {v6[:73], false},
		"v1 cut in the BTH":         {v1[:65], false},
		"three tags":                {inserted(v4, 12, 0x81, 0, 0, 1, 0x81, 0, 0, 2, 0x81, 0, 0, 3), false},
		"ARP":                       {with(v4, 12, 8, 6), false},
		"IPv4 of version 6":         {with(v4, 14, 0x65), false},
		"IPv4 header too short":     {with(with(v4, 14, 0x44), 32, 0x12, 0xb7), false},
		"later fragment":            {with(v4, 20, 0, 1), false},
		"TCP":                       {with(v4, 23, 6), false},
		"4791 as the source only":   {with(v4, 34, 0x12, 0xb7, 0, 53), false},
		"IPv6 of version 4":         {with(v6, 14, 0x40), false},
		"IPv6 extension header":     {with(v6, 20, 0), false},
		"IPv6 to another port":      {with(v6, 56, 0x12, 0xb8), false},
	} {
		var p roce.Packet
		if got := p.Parse(c.frame); got != c.want || (got && (p.QPN != 0x12 || p.PSN != 7)) {
			t.Errorf("%s: got %v with QPN %#x and PSN %d, want %v", name, got, p.QPN, p.PSN, c.want)
		}
	}
}

func TestPayloadFollowsTheDeclaredLength(t *testing.T) {
	frame := sendFrame(roce.V2, "192.0.2.1", "192.0.2.2")
	for name, c := range map[string]struct {
		frame   []byte
		payload string
		length  int
		icrc    roce.ICRCStatus
	}{
		"whole":              {frame, "hello", 5, roce.ICRCGood},
		"with a trailer":     {append(bytes.Clone(frame), 1, 2, 3, 4), "hello", 5, roce.ICRCGood},
		"cut in the ICRC":    {frame[:len(frame)-1], "hello", 5, roce.ICRCUnchecked},
		"cut in the payload": {frame[:56], "he", 5, roce.ICRCUnchecked},
		"headers only":       {frame[:54], "", 5, roce.ICRCUnchecked},
		"first fragment":     {with(frame, 20, 0x20), "hello", 5, roce.ICRCUnchecked},
		"length of 0":        {with(frame, 16, 0, 0), "", 0, roce.ICRCBad},
	} {
		p := parse(t, c.frame)
		if payload, length := p.Payload(); string(payload) != c.payload || length != c.length || p.CheckICRC() != c.icrc {
			t.Errorf("%s: got %q of %d bytes, ICRC %v", name, payload, length, p.CheckICRC())
		}
	}
}

// The capture holds writes and reads of 3000 bytes, and of 61, which need a pad.
func TestRecordedPayloadsAddUpToTheirRETH(t *testing.T) {
	var owed, messages int
	for _, frame := range testenv.Frames(t, testenv.RepoDir(t)+"/testdata/softroce/02-rc-ops.pcap") {
		p := parse(t, frame)
		if reth, ok := p.RETH(); ok {
			if owed != 0 {
				t.Errorf("message %d is off by %d bytes", messages, owed)
			}
			owed, messages = int(reth.Length), messages+1
		}
		if payload, _ := p.Payload(); p.Opcode.Family() != roce.FamilySend {
			owed -= len(payload)
		}
	}
	if owed != 0 || messages != 6 {
		t.Errorf("%d messages, the last off by %d bytes", messages, owed)
	}
}

func TestRecordedICRCs(t *testing.T) {
	onRecordedFrames(t, func(t *testing.T, frames [][]byte) {
		r, checked := seeded(), 0
		for i, frame := range frames {
			var p roce.Packet
			if !p.Parse(frame) {
				continue
			}
			checked++
			if got := p.CheckICRC(); got != roce.ICRCGood {
				t.Fatalf("frame %d: ICRC %v", i+1, got)
			}
			// From the QPN to the end of the ICRC, every bit counts.
			qpn := p.HeaderEnd() - p.Opcode.HeaderLen() - 7
			_, length := p.Payload()
			offset := qpn + r.IntN(p.HeaderEnd()+length+4-qpn)
			if got := parse(t, with(frame, offset, frame[offset]^1<<r.IntN(8))).CheckICRC(); got != roce.ICRCBad {
				t.Fatalf("frame %d with a bit of byte %d flipped: ICRC %v", i+1, offset, got)
			}
		}
		if checked < 300 {
			t.Errorf("only %d frames are RoCE", checked)
		}
	})
}

func TestICRCIgnoresExactlyWhatRoutersChange(t *testing.T) {
	for _, c := range []struct {
		frame   []byte
		variant []int // offsets from the network header
	}{
		{sendFrame(roce.V2, "192.0.2.1", "192.0.2.2"), []int{1, 8, 10, 11, 26, 27, 32}},
		{sendFrame(roce.V2, "2001:db8::1", "2001:db8::2"), []int{0, 1, 2, 3, 7, 46, 47, 52}},
		{sendFrame(roce.V1, "fe80::1", "fe80::2"), []int{0, 1, 2, 3, 7, 44}},
	} {
		for offset, value := range c.frame[14:] {
			var p roce.Packet
			good := p.Parse(with(c.frame, 14+offset, value^1)) && p.CheckICRC() == roce.ICRCGood
			if good != slices.Contains(c.variant, offset) {
				t.Errorf("%x with byte %d changed: good is %v", c.frame, offset, good)
			}
		}
	}
}

// readAll calls every accessor, and returns how many of them found something.
func readAll(p *roce.Packet) int {
	p.Flags()
	p.SourcePort()
	p.Payload()
	p.CheckICRC()
	cm, _ := p.CM()
	cm.Addresses()
	return found(p.AETH()) + found(p.DETH()) + found(p.RETH()) + found(p.FETH()) + found(p.AtomicETH()) +
		found(p.AtomicAck()) + found(p.Immediate()) + found(p.InvalidateKey()) + found(p.SRQN())
}

func found[T any](_ T, ok bool) int {
	if ok {
		return 1
	}
	return 0
}

func TestEveryCutLength(t *testing.T) {
	for _, frame := range everyKindOfFrame(seeded()) {
		whole := parse(t, frame)
		bth := whole.HeaderEnd() - whole.Opcode.HeaderLen() - 12
		wholePayload, wholeLength := whole.Payload()
		wholeCM, _ := whole.CM()
		for n := range frame {
			var p roce.Packet
			ok := p.Parse(frame[:n:n])
			headers := readAll(&p)
			if ok != (n >= bth+12) {
				t.Fatalf("%v cut to %d with the BTH at %d: RoCE is %v", whole.Opcode, n, bth, ok)
			}
			if !ok {
				continue
			}
			payload, length := p.Payload()
			_, aeth := p.AETH()
			cm, isCM := p.CM()
			for what, right := range map[string]bool{
				"headers": p.Opcode.IsCNP() || (headers == readAll(whole)) == (n >= p.HeaderEnd()),
				"AETH":    aeth == (p.Opcode.HasAETH() && n >= bth+16),
				"payload": length == wholeLength && bytes.Equal(payload, wholePayload[:min(length, max(0, n-p.HeaderEnd()))]),
				"ICRC":    p.CheckICRC() == roce.ICRCUnchecked,
				"IsCM":    p.IsCM() == (whole.IsCM() && n > bth+21),
				"CM": !isCM || cm.QPN == wholeCM.QPN && cm.AckTimeout == wholeCM.AckTimeout && cm.GUID == wholeCM.GUID &&
					bytes.HasPrefix(wholeCM.PrivateData, cm.PrivateData),
			} {
				if !right {
					t.Fatalf("%v cut to %d of %d bytes: wrong %s", whole.Opcode, n, len(frame), what)
				}
			}
		}
	}
}

func TestOtherDatagramsAreNotCM(t *testing.T) {
	for name, change := range map[string]func(*roce.Builder){
		"another queue pair": func(b *roce.Builder) { b.QPN = 2 },
		"another MAD class":  func(b *roce.Builder) { b.Payload[1] = 4 },
		"another opcode":     func(b *roce.Builder) { b.Opcode, b.Immediate = roce.UD|roce.OpSendOnlyImmediate, 0x07070707 },
	} {
		var b roce.Builder
		b.SetCM(roce.CM{Kind: roce.CMReq})
		change(&b)
		if p := parse(t, b.Append(nil)); p.IsCM() || found(p.CM())+found(p.CMKind()) != 0 {
			t.Errorf("%s counts as CM", name)
		}
	}
}

func TestReadingDoesNotAllocate(t *testing.T) {
	frames := append(everyKindOfFrame(seeded()), softRoCEFrames(t)...)
	allocations := testing.AllocsPerRun(2, func() {
		var p roce.Packet
		for _, frame := range frames {
			p.Parse(frame)
			readAll(&p)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzParse(f *testing.F) {
	for _, frame := range everyKindOfFrame(seeded()) {
		if parse(f, frame).Opcode.Known() {
			f.Add(frame)
		}
	}
	first := sendFrame(roce.V2, "192.0.2.1", "192.0.2.2")
	f.Fuzz(func(t *testing.T, frame []byte) {
		frame = slices.Clip(frame)
		before := bytes.Clone(frame)
		p := parse(t, first) // even a used Packet is safe after a failed Parse
		ok := p.Parse(frame)
		readAll(p)
		if payload, length := p.Payload(); len(payload) > length {
			t.Errorf("%d bytes captured of %d", len(payload), length)
		}
		if ok && p.HeaderEnd()-p.Opcode.HeaderLen() > len(frame) {
			t.Error("RoCE without a whole BTH")
		}
		if !bytes.Equal(frame, before) {
			t.Error("reading changed the frame")
		}
	})
}

func BenchmarkParse(b *testing.B) {
	frames := softRoCEFrames(b)[:64]
	var p roce.Packet
	for i := 0; b.Loop(); i++ {
		p.Parse(frames[i%64])
	}
}

func BenchmarkCheckICRC(b *testing.B) {
	frame := softRoCEFrames(b)[0]
	p := parse(b, frame)
	b.SetBytes(int64(len(frame)))
	for b.Loop() {
		p.CheckICRC()
	}
}
