package offload

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

const (
	unlimited = math.MaxUint64
	// leastLocked is what the smallest receive queue pins.
	leastLocked = 24 << 10
	// sureSlots is a depth that the devices with sniffers allow. More may be cut to fit.
	sureSlots = 16000

	nodeFolder = "/dev/infiniband/"
)

// ErrNoSniffer matches the failures that another try cannot mend: the device, its driver or this host's software has no
// sniffer to give. Any other failure may pass, as a reset does, or is a matter of this process's rights and limits.
var ErrNoSniffer = errors.New("the port has no sniffer")

// hostState is what a diagnosis depends on besides the device. Reading it opens no device.
type hostState struct {
	netRaw, ipcLock bool
	memlock         uint64
	virtual         bool
	// nodeErr is why the uverbs node cannot be opened.
	nodeErr error
	// mlx4EntrySize is log_num_mgm_entry_size: above 0, flow steering is off.
	mlx4EntrySize int
}

// portState is a port, with what the host says about it.
type portState struct {
	*rdma.Device
	port rdma.Port
	host hostState
}

func (p portState) line(s string) string { return text.Line(p.port.String() + ": " + s) }

// CheckSniffer reports what is certain to make OpenSniffer fail, in one line
// with the cause and the remedy. It does not open the device, so nil is no
// promise: only the firmware knows whether it will take a sniffer flow.
func CheckSniffer(device *rdma.Device, port rdma.Port) error {
	return portState{device, port, readHostState(device)}.obstacle(leastLocked)
}

// Check is CheckSniffer for a buffer of this size, rather than the smallest.
func (o SnifferOptions) Check() error {
	size := slotSize(o.Port)
	return portState{o.Device, o.Port, readHostState(o.Device)}.obstacle(uint64(size * min(o.slots(size), sureSlots)))
}

// SnifferWarnings lists what may make OpenSniffer fail, or limit what the
// sniffer sees, without being certain to. It does not open the device.
func SnifferWarnings(device *rdma.Device, port rdma.Port) (lines []string) {
	p := portState{device, port, readHostState(device)}
	warn := func(applies bool, warning string) {
		if applies {
			lines = append(lines, p.line(warning))
		}
	}
	hardware := !p.Software
	warn(!p.port.Up, p.portDown())
	warn(hardware && p.VF, virtualFunction)
	warn(hardware && !p.VF && p.host.virtual, virtualMachine)
	return lines
}

// explainVerbs turns a failure of the verbs source into a cause and a remedy.
func explainVerbs(device *rdma.Device, port rdma.Port, err error) error {
	p := portState{device, port, readHostState(device)}
	reason, detail, causes := err.Error(), "", []error{err}
	if call, ok := errors.AsType[*verbs.Error](err); ok {
		reason, detail = p.explainCall(call), fmt.Sprintf(" (%s: %s)", call.Call, strerror(call.Errno))
		if p.refusesForGood(call) {
			causes = append(causes, ErrNoSniffer)
		}
	} else if errors.Is(err, verbs.ErrNoDevice) {
		reason = p.noProvider()
	}
	// Prefer CheckSniffer's message, so that each case has one wording.
	if known := p.obstacle(leastLocked); known != nil {
		return text.Error(known.Error()+detail, err, known)
	}
	return text.Error(p.line(reason)+detail, causes...)
}

// refusesForGood goes by the errno, not by the explanation: a VF is blamed for any refusal, even a busy firmware's.
func (p portState) refusesForGood(call *verbs.Error) bool {
	if !strings.Contains(call.Call, "create_flow") && !strings.Contains(call.Call, "create_qp") {
		return false
	}
	switch call.Errno {
	case syscall.EOPNOTSUPP, syscall.EPROTONOSUPPORT, syscall.ENOSYS:
		return true
	case syscall.EINVAL:
		return p.port.Up
	case syscall.ENXIO:
		return p.mlx4()
	case syscall.EPERM, syscall.EACCES:
		return p.VF
	default:
		return false
	}
}

// obstacle checks the device's own limits first, so that nobody installs a library or becomes root only to find that
// the device cannot capture.
func (p portState) obstacle(pinned uint64) error {
	found := func(reason string, causes ...error) error { return text.Error(p.line(reason), causes...) }
	switch {
	case p.Software:
		return found(p.software(), errors.ErrUnsupported, ErrNoSniffer)
	case p.irdma():
		return found(noFlowsInIrdma, errors.ErrUnsupported, ErrNoSniffer)
	case p.infiniBandOnMlx5():
		return found(infiniBandMlx5, errors.ErrUnsupported, ErrNoSniffer)
	case p.steeringOff():
		return found(noSteering, errors.ErrUnsupported, ErrNoSniffer)
	}
	switch err := verbs.Load(); {
	case errors.Is(err, verbs.ErrNotBuilt):
		return found(notBuilt, err, ErrNoSniffer)
	case err != nil:
		return found(noLibrary(err), err, ErrNoSniffer)
	case p.host.nodeErr != nil:
		return found(p.noNode(), p.host.nodeErr)
	case !p.host.netRaw:
		return found(noNetRaw, os.ErrPermission)
	case !p.host.ipcLock && p.host.memlock < pinned:
		return found(p.memlock(), syscall.ENOMEM)
	}
	return nil
}

// strerror is in the C library's spelling, which is what people search for.
func strerror(errno syscall.Errno) string {
	text := errno.Error()
	return strings.ToUpper(text[:1]) + text[1:]
}

func (p portState) explainCall(call *verbs.Error) string {
	is := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(call.Call, name) })
	}
	errno := call.Errno
	denied := errno == syscall.EPERM || errno == syscall.EACCES
	switch {
	case is("get_device_list"):
		return noUverbs
	case is("open_device") && (denied || errno == syscall.ENOENT):
		return p.nodeRefused()
	case errno == syscall.EIO, errno == syscall.ENODEV:
		return deviceBroken
	case errno == syscall.EMFILE, errno == syscall.ENFILE:
		return tooManyFiles
	// The queues are pinned like the buffers.
	case is("reg_mr") && denied, is("reg_mr", "create_cq", "create_qp") && errno == syscall.ENOMEM:
		if p.host.memlock != unlimited && (!p.host.ipcLock || denied) {
			return p.memlock()
		}
		return noMemory
	case errno == syscall.ENOMEM && !is("create_flow"):
		return noMemory
	case is("create_flow", "create_qp"):
		if text := p.explainRefusal(errno, is("create_flow")); text != "" {
			return text
		}
	}
	if !p.port.Up {
		return p.portDown()
	}
	return unexpected
}

// explainRefusal covers the two calls that a device without a sniffer refuses.
// The errno seldom tells the cases apart, so the most telling fact about the
// port decides. It returns "" if none does.
func (p portState) explainRefusal(errno syscall.Errno, flow bool) string {
	denied := errno == syscall.EPERM || errno == syscall.EACCES
	unsupported := errno == syscall.EOPNOTSUPP || errno == syscall.EPROTONOSUPPORT
	switch {
	case p.mlx4() && flow && !p.VF && (unsupported || errno == syscall.ENXIO):
		return noSteering
	// bnxt_re allows one sniffer, and says that it is busy. From mlx5 that is the firmware's word, and passes.
	case flow && (errno == syscall.EEXIST || errno == syscall.EBUSY && p.bnxt()):
		return p.flowExists()
	case flow && errno == syscall.ENOSYS:
		return notImplemented
	case p.VF:
		return virtualFunction + orNoFrames
	case denied:
		return netRawElsewhere
	case !p.mlx4() && !p.mlx5() && (unsupported || errno == syscall.EINVAL || errno == syscall.ENOSYS):
		return p.noSnifferFlows()
	case !p.port.Up && !unsupported:
		return p.portDown()
	case !flow && errno == syscall.EINVAL:
		return queueRefused
	case p.host.virtual && (unsupported || errno == syscall.EINVAL):
		return virtualMachine + orNoFrames
	case unsupported, errno == syscall.EINVAL:
		return p.firmwareRefuses()
	}
	return ""
}

func (p portState) mlx4() bool { return strings.HasPrefix(p.Driver, "mlx4") }
func (p portState) mlx5() bool { return strings.HasPrefix(p.Driver, "mlx5") }
func (p portState) bnxt() bool { return strings.HasPrefix(p.Driver, "bnxt") }

// irdma goes by the drivers of the cards that it serves.
func (p portState) irdma() bool {
	return slices.Contains([]string{"irdma", "ice", "i40e", "iavf", "idpf"}, p.Driver)
}

// infiniBandOnMlx5 must not even be tried. The driver checks neither the link nor the QP's type, and would steer the
// copies to a queue number that a UD QP never sets, which may be somebody else's.
func (p portState) infiniBandOnMlx5() bool { return p.port.InfiniBand && p.mlx5() }

// steeringOff is never certain on a VF, which takes the mode from its PF's host.
func (p portState) steeringOff() bool { return p.mlx4() && !p.VF && p.host.mlx4EntrySize > 0 }
