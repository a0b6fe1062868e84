package journal

import (
	"net/netip"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/rocecap/rocecap/bpf"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
)

// field is the place of a field in a firmware command, in bits, as the kernel's mlx5_ifc.h adds up.
type field struct{ offset, width int }

const inContext, inPath = 0xc0, 0xc0 + 0xc0

var (
	opcode, qpn               = field{0, 16}, field{0x48, 24}
	transport, mtu, remoteQPN = field{inContext + 0x8, 8}, field{inContext + 0x40, 3}, field{inContext + 0xa8, 24}
	retryCount, rnrRetry      = field{inContext + 0x38d, 3}, field{inContext + 0x390, 3}
	nextSendPSN, nextRcvPSN   = field{inContext + 0x3c8, 24}, field{inContext + 0x4a8, 24}
	ackTimeout, addressIndex  = field{inPath + 0x40, 5}, field{inPath + 0x48, 8}
	gidMapped, gidIPv4        = field{inPath + 0xd0, 16}, field{inPath + 0xe0, 32}
	dscp, portNumber          = field{inPath + 0x10a, 6}, field{inPath + 0x128, 8}
)

var (
	epoch     = time.Unix(1_700_000_000, 0).UTC()
	own, peer = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	rank      = packet.Owner{PID: 42, Command: "solver"}
)

// bench feeds a scribe one event a second.
type bench struct {
	scribe
	host qp.Host
	now  time.Time
	// inCall marks commands as the driver's own.
	inCall bool
}

func newBench() *bench {
	b := &bench{now: epoch, scribe: scribe{
		inventory: qp.NewInventory(),
		identify:  func(pid int, command string, _ uint64) packet.Owner { return packet.Owner{PID: pid, Command: command} },
		deviceAt:  func(address string) string { return map[string]string{"0000:3b:00.0": "mlx5_0"}[address] },
		gids: cache[portName, gidTable]{
			values:  map[portName]gidTable{{"mlx5_0", 1}: {map[int]netip.Addr{3: own}, []netip.Addr{own}}},
			expires: time.Now().Add(time.Hour),
		},
	}}
	b.inventory.Attach(&b.host, []string{"mlx5_0"})
	return b
}

func (b *bench) send(device string, e bpf.QPEvent) {
	copy(e.Device[:], device)
	copy(e.Owner[:], rank.Command)
	e.Pid, b.now = uint32(rank.PID), b.now.Add(time.Second)
	b.take(&e, b.now)
}

// command always answers with QP 0x123.
func (b *bench) command(values map[field]uint32) {
	e := bpf.QPEvent{Kind: bpf.MLX5Command, Qpn: 0x123, IsDrivers: b.inCall}
	for f, value := range values {
		for i := range f.width {
			bit := f.offset + i
			e.Data[bit/8] |= byte(value>>(f.width-1-i)&1) << (7 - bit%8)
		}
	}
	b.send("0000:3b:00.0", e)
}

func TestADEVXQPIsFollowedThroughItsCommands(t *testing.T) {
	b := newBench()
	b.command(map[field]uint32{opcode: 0x500, transport: 0})
	b.command(map[field]uint32{opcode: 0x502, qpn: 0x123, portNumber: 1})
	b.command(map[field]uint32{opcode: 0x503, qpn: 0x123, mtu: 5, remoteQPN: 0xabcdef, nextRcvPSN: 7, addressIndex: 3, gidMapped: 0xffff, gidIPv4: 0xc0000202, dscp: 26})
	for range 2 {
		b.command(map[field]uint32{opcode: 0x504, qpn: 0x123, nextSendPSN: 0xfffffe, ackTimeout: 18, retryCount: 6, rnrRetry: 5})
	}
	b.send("mlx5_0", bpf.QPEvent{Kind: bpf.MLX5Failed, Qpn: 0x123, Code: 0x11})
	b.command(map[field]uint32{opcode: 0x507, qpn: 0x123})
	b.command(map[field]uint32{opcode: 0x501, qpn: 0x123})

	second := func(n int) time.Time { return epoch.Add(time.Duration(n) * time.Second) }
	want := []packet.QP{{
		Device: "mlx5_0", Port: 1, PortGIDs: []netip.Addr{own}, LQPN: 0x123, RQPN: 0xabcdef, Type: "RC", State: "ERR", Owner: rank, DEVX: true,
		GID: own, PeerGID: peer, SQPSN: packet.SetTo[uint32](0xfffffe), RQPSN: packet.SetTo[uint32](7), Created: second(1), Destroyed: second(8),
		Path: packet.Path{MTU: 4096, Timeout: packet.SetTo[uint8](18), Retries: packet.SetTo[uint8](6), RNRRetries: packet.SetTo[uint8](5), TrafficClass: packet.SetTo[uint8](104)},
		States: []packet.StateChange{
			{State: "INIT", Time: second(2)}, {State: "RTR", Time: second(3)}, {State: "RTS", Time: second(4)},
			{State: "ERR", Time: second(6), Cause: packet.CauseAccess},
		},
	}}
	if got, _ := b.host.Since(epoch); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestTheDriversOwnCommandsMakeNoSecondQP(t *testing.T) {
	b := newBench()
	call := func(e bpf.QPEvent) {
		e.Qpn, e.Type, e.Port = 0x123, 2, 1
		b.send("mlx5_0", e)
	}
	b.command(map[field]uint32{opcode: 0x500})
	call(bpf.QPEvent{Kind: bpf.QPCreated})
	b.inCall = true
	b.command(map[field]uint32{opcode: 0x502, qpn: 0x123, portNumber: 1})
	call(bpf.QPEvent{Kind: bpf.QPModified, Mask: hasState, State: 1, Rqpn: 99, Timeout: 9})
	b.command(map[field]uint32{opcode: 0x50a, qpn: 0x123})
	b.command(map[field]uint32{opcode: 0x501, qpn: 0x123})
	call(bpf.QPEvent{Kind: bpf.QPDestroyed})
	got, _ := b.host.Since(epoch)
	if len(got) != 1 || got[0].DEVX || len(got[0].States) != 1 || got[0].RQPN != 0 || got[0].Timeout.Known || !got[0].Destroyed.Equal(b.now) {
		t.Errorf("%+v", got)
	}
}

func TestAVerbsQPIsFollowedThroughDEVXCommands(t *testing.T) {
	b := newBench()
	b.command(map[field]uint32{opcode: 0x500})
	b.send("mlx5_0", bpf.QPEvent{Kind: bpf.QPCreated, Qpn: 0x123, Type: 2})
	b.command(map[field]uint32{opcode: 0x502, qpn: 0x123, portNumber: 1})
	b.command(map[field]uint32{opcode: 0x503, qpn: 0x123, mtu: 5, remoteQPN: 9, addressIndex: 3, gidMapped: 0xffff, gidIPv4: 0xc0000202})
	b.command(map[field]uint32{opcode: 0x504, qpn: 0x123})
	b.command(map[field]uint32{opcode: 0x507, qpn: 0x123})
	later := b.now.Add(time.Second)
	listing := &qp.Listing{
		Device: "mlx5_0", Journaled: true, Began: later, Ended: later,
		QPs: []packet.QP{{Device: "mlx5_0", Port: 1, LQPN: 0x123, RQPN: 9, State: "ERR", Owner: rank}},
	}
	b.inventory.Begin(listing)
	b.inventory.Take(listing)
	got := b.host.Alive()
	if len(got) != 1 || got[0].DEVX || got[0].PeerGID != peer || len(got[0].States) != 4 {
		t.Fatalf("%+v", got)
	}
	if change, failed := got[0].Failure(); failed {
		t.Errorf("a clean close passes for a failure: %+v", change)
	}
}

func TestAQPThatIsConnectedAgainKeepsItsEarlierPeer(t *testing.T) {
	b := newBench()
	b.send("mlx5_0", bpf.QPEvent{Kind: bpf.QPCreated, Qpn: 17, Type: 2})
	for _, rqpn := range []uint32{20, 30} {
		b.send("mlx5_0", bpf.QPEvent{Kind: bpf.QPModified, Qpn: 17, Type: 2, Port: 1, Mask: hasState | hasRQPN, State: 2, Rqpn: rqpn})
		b.send("mlx5_0", bpf.QPEvent{Kind: bpf.QPModified, Qpn: 17, Type: 2, Port: 1, Mask: hasState})
	}
	if got, _ := b.host.Since(epoch); len(got) != 2 || got[0].RQPN != 20 || got[1].RQPN != 30 || len(b.host.Alive()) != 1 {
		t.Errorf("%+v", got)
	}
}

func TestAHundredThousandQPsTakeLittleMemory(t *testing.T) {
	const count = 100_000
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	b, before := newBench(), heap()
	for i := range uint32(count) {
		e := bpf.QPEvent{Kind: bpf.QPCreated, Qpn: 2 + i, Type: 2, Port: 1, Rqpn: 9 + i, SqPsn: i, RqPsn: i, HasGids: true}
		b.send("mlx5_0", e)
		e.Data[30], e.Data[31] = byte(i>>8&3), byte(i) // one of 1,024 peers
		for e.Kind, e.State = bpf.QPModified, 1; e.State <= 3; e.State++ {
			e.Mask = hasState | []uint32{0, hasRQPN | hasAddress | hasRQPSN, hasSQPSN | hasTimeout}[e.State-1]
			b.send("mlx5_0", e)
		}
	}
	b.host.Changes()
	used := heap() - before
	if t.Logf("%d bytes a QP", used/count); used > 300*count || len(b.host.Alive()) != count {
		t.Error("that is too much, or some are missing")
	}
}
