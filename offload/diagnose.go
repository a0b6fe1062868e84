package offload

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/verbs"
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

// diagnosis is an error whose one line gives the cause and the remedy.
type diagnosis struct {
	text  string
	cause error
}

func (d *diagnosis) Error() string { return d.text }
func (d *diagnosis) Unwrap() error { return d.cause }

// patient is a port, with what the host says about it.
type patient struct {
	*rdma.Device
	port rdma.Port
	host hostState
}

func (p patient) line(text string) string { return plaintext.Line(p.port.String() + ": " + text) }

// CheckSniffer reports what is certain to make OpenSniffer fail, in one line
// with the cause and the remedy. It does not open the device, so nil is no
// promise: only the firmware knows whether it will take a sniffer flow.
func CheckSniffer(device *rdma.Device, port rdma.Port) error {
	return patient{device, port, readHostState(device)}.obstacle(leastLocked)
}

// Check is CheckSniffer for a buffer of this size, rather than the smallest.
func (o SnifferOptions) Check() error {
	size := slotSize(o.Port)
	return patient{o.Device, o.Port, readHostState(o.Device)}.obstacle(uint64(size * min(o.slots(size), sureSlots)))
}

// SnifferWarnings lists what may make OpenSniffer fail, or limit what the
// sniffer sees, without being certain to. It does not open the device.
func SnifferWarnings(device *rdma.Device, port rdma.Port) []string {
	return patient{device, port, readHostState(device)}.warnings()
}

// explainVerbs turns a failure of the verbs source into a cause and a remedy.
func explainVerbs(device *rdma.Device, port rdma.Port, err error) error {
	if err == nil || errors.As(err, new(*diagnosis)) {
		return err
	}
	p := patient{device, port, readHostState(device)}
	// What CheckSniffer would have said goes first, so that each case has one wording.
	text := p.line(p.explain(err))
	if known := p.obstacle(leastLocked); known != nil {
		text = known.Error()
	}
	if call, ok := errors.AsType[*verbs.Error](err); ok {
		text += fmt.Sprintf(" (%s: %s)", call.Call, strerror(call.Errno))
	}
	return &diagnosis{text, err}
}

// obstacle names the device's own limits first, so that nobody installs a
// library or fetches root only to learn of them.
func (p patient) obstacle(pinned uint64) error {
	found := func(text string, cause error) error { return &diagnosis{p.line(text), cause} }
	switch {
	case p.Software:
		return found(p.software(), errors.ErrUnsupported)
	case p.steeringOff():
		return found(p.noSteering(), errors.ErrUnsupported)
	}
	switch err := verbs.Load(); {
	case errors.Is(err, verbs.ErrNotBuilt):
		return found(notBuilt, err)
	case err != nil:
		return found(noLibrary(err), err)
	case p.host.nodeErr != nil:
		return found(p.noNode(), p.host.nodeErr)
	case !p.host.netRaw:
		return found(noNetRaw, os.ErrPermission)
	case !p.host.ipcLock && p.host.memlock < pinned:
		return found(p.memlock(), syscall.ENOMEM)
	}
	return nil
}

func (p patient) warnings() []string {
	var lines []string
	warn := func(applies bool, text string) {
		if applies {
			lines = append(lines, p.line(text))
		}
	}
	hardware := !p.Software
	warn(!p.port.Up, p.portDown())
	warn(hardware && p.VF, virtualFunction)
	warn(hardware && !p.VF && p.host.virtual, virtualMachine)
	warn(p.infiniBandOnMlx5(), infiniBandMlx5)
	return lines
}

// explain covers the failures that obstacle does not foresee.
func (p patient) explain(err error) string {
	if call, ok := errors.AsType[*verbs.Error](err); ok {
		return p.explainCall(call)
	}
	if errors.Is(err, verbs.ErrNoDevice) {
		return p.noProvider()
	}
	return err.Error()
}

// strerror is in the C library's spelling, which is what people search for.
func strerror(errno syscall.Errno) string {
	text := errno.Error()
	return strings.ToUpper(text[:1]) + text[1:]
}

func (p patient) explainCall(call *verbs.Error) string {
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
func (p patient) explainRefusal(errno syscall.Errno, flow bool) string {
	denied := errno == syscall.EPERM || errno == syscall.EACCES
	unsupported := errno == syscall.EOPNOTSUPP || errno == syscall.EPROTONOSUPPORT
	switch {
	case p.mlx4() && flow && !p.VF && (unsupported || errno == syscall.ENXIO):
		return p.noSteering()
	case flow && errno == syscall.EEXIST:
		return p.flowExists()
	case flow && errno == syscall.ENOSYS:
		return notImplemented
	case p.infiniBandOnMlx5():
		return infiniBandMlx5
	case p.VF:
		return virtualFunction
	case denied:
		return netRawElsewhere
	case !p.mlx4() && !p.mlx5() && (unsupported || errno == syscall.EINVAL || errno == syscall.ENOSYS):
		return p.noSnifferFlows()
	case !p.port.Up && !unsupported:
		return p.portDown()
	case !flow && errno == syscall.EINVAL:
		return queueRefused
	case p.host.virtual && (unsupported || errno == syscall.EINVAL):
		return virtualMachine
	case unsupported, errno == syscall.EINVAL:
		return p.firmwareRefuses()
	}
	return ""
}

func (p patient) mlx4() bool { return strings.HasPrefix(p.Driver, "mlx4") }
func (p patient) mlx5() bool { return strings.HasPrefix(p.Driver, "mlx5") }

func (p patient) infiniBandOnMlx5() bool { return p.port.InfiniBand && p.mlx5() }

// steeringOff is never certain on a VF, which takes the mode from its PF's host.
func (p patient) steeringOff() bool { return p.mlx4() && !p.VF && p.host.mlx4EntrySize > 0 }
