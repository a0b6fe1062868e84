package loader

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/text"
)

// attachment is one program on one hook.
type attachment interface {
	hook() string
	// Update swaps the program atomically.
	Update(program *ebpf.Program) error
	Close() error
}

// bpfLink is an attachment that the kernel removes when the process dies.
type bpfLink struct {
	link.Link
	name string
}

func (l bpfLink) hook() string { return l.name }

func (p *port) attach() (err error) {
	// Egress goes first: if it is refused, XDP has not yet dropped the carrier.
	if p.Mode.seesOutgoing() {
		if p.out, err = attachTC(p.Target, p.programs.out, ebpf.AttachTCXEgress); err != nil {
			return err
		}
	}
	if p.Mode.usesXDP() {
		p.in, err = attachXDP(p.Target, p.programs.in)
	} else {
		p.in, err = attachTC(p.Target, p.programs.in, ebpf.AttachTCXIngress)
	}
	return err
}

func (p *port) swapPrograms() error {
	if p.in == nil {
		return nil
	}
	err := p.in.Update(p.programs.in)
	if p.out != nil {
		err = cmp.Or(err, p.out.Update(p.programs.out))
	}
	if err != nil {
		return fmt.Errorf("change the filter on %s: %w", p.Name, err)
	}
	return nil
}

func (p *port) detach() error {
	var failure error
	for _, a := range []attachment{p.in, p.out} {
		if a != nil {
			failure = cmp.Or(failure, a.Close())
		}
	}
	p.in, p.out = nil, nil
	if failure != nil {
		return fmt.Errorf("detach from %s: %w", p.Name, failure)
	}
	return nil
}

// attachTC goes ahead of other programs, which may drop or redirect frames.
func attachTC(target Target, program *ebpf.Program, direction ebpf.AttachType) (attachment, error) {
	l, err := link.AttachTCX(link.TCXOptions{Interface: target.Index, Program: program, Attach: direction, Anchor: link.Head()})
	if errors.Is(err, ebpf.ErrNotSupported) {
		return attachClsact(target, program, direction == ebpf.AttachTCXEgress)
	}
	if err != nil {
		return nil, explain("attach to tc on "+target.Name, err)
	}
	return bpfLink{l, "tcx"}, nil
}

func attachXDP(target Target, program *ebpf.Program) (attachment, error) {
	name := "native XDP"
	options := link.XDPOptions{Interface: target.Index, Program: program, Flags: link.XDPDriverMode}
	l, err := link.AttachXDP(options)
	if errors.Is(err, unix.EOPNOTSUPP) {
		name, options.Flags = "generic XDP", link.XDPGenericMode
		l, err = link.AttachXDP(options)
	}
	switch {
	case err == nil:
		return bpfLink{l, name}, nil
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return nil, text.Error("another XDP program is attached to "+target.Name+", and an interface takes only one: use --source tc, which runs beside it", err)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ERANGE):
		return nil, text.Error(fmt.Sprintf("the driver of %[1]s refuses XDP (%[2]v): lower the MTU, run 'ethtool -K %[1]s lro off rx-gro-hw off', or use --source tc", target.Name, err), err)
	default:
		return nil, explain("attach to XDP on "+target.Name, err)
	}
}
