package loader

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/privilege"
	"github.com/rocecap/rocecap/internal/text"
)

// ErrUnsupported marks a kernel, or a state of an interface, on which the
// programs cannot run. Another way of capturing may still work.
var ErrUnsupported = errors.New("BPF capture is not available")

func unsupported(cause error, message string) error {
	return text.Error(message, ErrUnsupported, cause)
}

// explain turns the failure of a BPF call into its cause and remedy. It returns nil for nil.
func explain(action string, err error) error {
	var refusal *ebpf.VerifierError
	switch {
	case err == nil:
		return nil
	// Without CAP_PERFMON the verifier applies stricter rules, and rejects the program.
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES) && !privilege.Has(unix.CAP_PERFMON) && !privilege.Has(unix.CAP_SYS_ADMIN):
		return text.Error("not permitted to "+action+": run as root, or with CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN", os.ErrPermission, err)
	case errors.Is(err, unix.ENOMEM):
		return text.Error("no memory to "+action+": use a smaller buffer, or raise the memory limit", err)
	case errors.Is(err, ebpf.ErrNotSupported), errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EINVAL), errors.As(err, &refusal):
		return unsupported(err, fmt.Sprintf("this kernel cannot %s (%v): tc needs Linux 5.8 with CONFIG_BPF_SYSCALL, and XDP 5.18", action, err))
	default:
		return fmt.Errorf("%s: %w", action, err)
	}
}
