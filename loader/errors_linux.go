package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/privilege"
)

// ErrUnsupported marks a kernel, or a state of an interface, on which the
// programs cannot run. Another way of capturing may still work.
var ErrUnsupported = errors.New("BPF capture is not available")

// advice is an error whose one line gives the cause and the remedy.
type advice struct {
	text   string
	causes []error
}

func (a *advice) Error() string   { return a.text }
func (a *advice) Unwrap() []error { return a.causes }

func unsupported(cause error, text string) error {
	return &advice{text, []error{ErrUnsupported, cause}}
}

// explain turns the failure of a BPF call into advice.
func explain(action string, err error) error {
	var refusal *ebpf.VerifierError
	switch {
	// Without CAP_PERFMON the verifier applies stricter rules, and reports their breach.
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES) && !privilege.Has(unix.CAP_PERFMON) && !privilege.Has(unix.CAP_SYS_ADMIN):
		return &advice{
			"not permitted to " + action + ": run as root, or with CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN",
			[]error{os.ErrPermission, err},
		}
	case errors.Is(err, unix.ENOMEM):
		return &advice{"no memory to " + action + ": use a smaller buffer, or raise the memory limit", []error{err}}
	case errors.Is(err, ebpf.ErrNotSupported), errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EINVAL), errors.As(err, &refusal):
		return unsupported(err, fmt.Sprintf("this kernel cannot %s (%v): tc needs Linux 5.8 with CONFIG_BPF_SYSCALL, and XDP 5.18", action, err))
	default:
		return fmt.Errorf("%s: %w", action, err)
	}
}

// firstError keeps a message to one line, which errors.Join would not.
func firstError(errs ...error) error { return cmp.Or(errs...) }
