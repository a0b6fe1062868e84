package journal

import (
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/bpf"
	"github.com/rocecap/rocecap/internal/testing/lab"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestProbes(t *testing.T) {
	lab.Run(t, lab.Test{Kernels: []lab.Kernel{lab.Linux61}, NeedsTraffic: true, Guest: func(t *testing.T) {
		fabric, err := lab.StartFabric()
		must(t, err)
		hooks[coreModule][slices.IndexFunc(hooks[coreModule], func(h hook) bool { return h.callers != nil })].function = "inlined_away"
		p, err := openProbes()
		must(t, err)
		defer p.close()
		t.Run("Callers", func(t *testing.T) { testCallersStandIn(t, p, fabric) })
		t.Run("Commands", func(t *testing.T) { testCommandsBegin(t, p) })
	}})
}

func testCallersStandIn(t *testing.T, p *probes, fabric lab.Fabric) {
	job, err := fabric.Connect(t.Context(), lab.Workload{Name: "train"})
	must(t, err)
	must(t, job.Close())
	must(t, exec.Command("sh", "-ec", "ip link add third up type dummy; rdma link add rxe2 type rxe netdev third").Run())
	var user, kernel []uint32
	for e, _ := p.next(); e != nil; e, _ = p.next() {
		switch {
		case e.Kind != bpf.QPModified:
		case e.IsKernel && cString(e.Device[:]) == "rxe2":
			kernel = append(kernel, e.State)
		case e.Qpn == job.Connections[0].RequesterQPN && cString(e.Device[:]) == lab.A.Device:
			user = append(user, e.State)
		}
	}
	if want := []uint32{1, 2, 3}; !slices.Equal(user, want) || !slices.Equal(kernel, want) || p.lost() != 0 {
		t.Errorf("the job's QP went through %v and the kernel's through %v, with %d events lost", user, kernel, p.lost())
	}
}

// Without a ConnectX, connect(2) stands in for mlx5_cmd_exec: its second argument is also the caller's bytes.
// No return is probed, as if the kernel had skipped each.
func testCommandsBegin(t *testing.T, p *probes) {
	must(t, exec.Command("modprobe", devxModule).Run())
	hooks[devxModule] = []hook{{function: "__sys_connect_file", start: "mlx5_exec"}}
	a := p.attachModule(devxModule, btf.NewCache())
	must(t, a.err)
	defer a.close()
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err)
	defer func() { _ = unix.Close(socket) }()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	const modifyCall, destroyCall, execCall = 0, 1, 2 // enum call_kind
	key := func(kind uint32) bpf.QPCallKey { return bpf.QPCallKey{Thread: uint32(unix.Gettid()), Kind: kind} }
	calls := p.shared.Maps["calls"]
	send := func(opcode uint16) (call bpf.QPCall, awaited bool) {
		command := [16]byte{byte(opcode >> 8), byte(opcode), 0, 1}
		_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&command)), uintptr(len(command))) // It is no address.
		awaited = calls.Lookup(key(execCall), &call) == nil
		return call, awaited
	}

	before := p.lost()
	if call, awaited := send(initToRTR); !awaited || call.Event.IsDrivers {
		t.Errorf("a process's own command: awaited %v, the driver's %v", awaited, call.Event.IsDrivers)
	}
	const queryCapabilities = 0x100
	if _, awaited := send(queryCapabilities); awaited || p.lost() != before+1 {
		t.Errorf("after a missed return and another command: awaited %v, %d lost", awaited, p.lost()-before)
	}
	for _, kind := range []uint32{modifyCall, destroyCall} {
		must(t, calls.Put(key(kind), bpf.QPCall{}))
		if call, _ := send(initToRTR); !call.Event.IsDrivers {
			t.Errorf("a command within call %d is not marked", kind)
		}
		must(t, calls.Delete(key(kind)))
	}
}
