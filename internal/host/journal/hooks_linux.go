package journal

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/kprobe"
)

// hook is a kernel function, and the programs of bpf/src/journal.c that run when it starts and returns.
type hook struct {
	function, start, end string
	// optional is set if some kernels lack the function, and then do its work in another.
	optional bool
	// callers are probed instead if the compiler has inlined or renamed the function. They have its first arguments.
	callers []string
}

// hooks are by the module that has the function.
var hooks = map[string][]hook{
	coreModule: {
		{function: "rdma_restrack_add", start: "qp_created"},
		{function: "_ib_modify_qp", start: "qp_modify", end: "qp_modified", callers: []string{"ib_modify_qp_with_udata", "ib_modify_qp"}},
		{function: "ib_destroy_qp_user", start: "qp_destroy", end: "qp_destroyed"},
	},
	"ib_uverbs": {{function: "ib_uverbs_qp_event_handler", start: "qp_async_event"}},
	"rdma_cm": {
		{function: "rdma_connect", start: "cm_connecting"},
		{function: "rdma_connect_locked", start: "cm_connecting", optional: true},
		{function: "rdma_accept", start: "cm_connecting"},
	},
	"rdma_rxe": {{function: "rxe_qp_error", start: "rxe_failed"}},
	devxModule: {
		{function: "mlx5_cmd_exec", start: "mlx5_exec", end: "mlx5_executed"},
		{function: "mlx5_cmd_do", start: "mlx5_do", end: "mlx5_done", optional: true},
		{function: "mlx5_cmd_exec_cb", start: "mlx5_exec_later"},
	},
	"mlx5_ib": {{function: "rsc_event_notifier", start: "mlx5_failed"}},
}

// Points returns all that the journal may probe, always in the same order.
func Points() (points []kprobe.Point) {
	for _, module := range slices.Sorted(maps.Keys(hooks)) {
		for _, h := range hooks[module] {
			for _, function := range append([]string{h.function}, h.callers...) {
				points = append(points, kprobe.Point{Function: function})
				if h.end != "" {
					points = append(points, kprobe.Point{Function: function, Return: true})
				}
			}
		}
	}
	return points
}

// registers gives the offsets in struct pt_regs of a function's first five arguments, and of its result.
var registers = map[string][6]uint32{
	"amd64":   {112, 104, 96, 88, 72, 80},
	"arm64":   {0, 8, 16, 24, 32, 0},
	"ppc64le": {24, 32, 40, 48, 56, 24},
}[runtime.GOARCH]

// attachment is the probes on one loading of a module.
type attachment struct {
	// inode is that of the module's folder in sysfs, which each loading makes anew.
	inode    uint64
	programs *ebpf.Collection
	links    []io.Closer
	err      error
}

// close detaches in parallel, as each probe waits for the programs that are running.
func (a *attachment) close() {
	var closing sync.WaitGroup
	for _, l := range a.links {
		closing.Go(func() { _ = l.Close() })
	}
	closing.Wait()
	if a.programs != nil {
		a.programs.Close()
	}
	a.links, a.programs = nil, nil
}

// inodeOf returns 0 for a path that is not there.
func inodeOf(path string) uint64 {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Ino
}

// moduleInode is 0 until a module has got as far as its BTF, which comes after its folder.
func moduleInode(module string) uint64 {
	folder := filepath.Join("/sys/module", module)
	if state, _ := os.ReadFile(filepath.Join(folder, "initstate")); string(state) == "coming\n" && inodeOf("/sys/kernel/btf/"+module) == 0 {
		return 0
	}
	return inodeOf(folder)
}

// attachModule attaches all of a module's hooks or none.
func (p *probes) attachModule(module string, types *btf.Cache) *attachment {
	a := &attachment{inode: moduleInode(module)}
	if a.err = p.load(a, module, types); a.err != nil {
		return a
	}
	for _, h := range hooks[module] {
		if err := a.attachHook(h); err != nil {
			a.close()
			a.err = explain(err)
			break
		}
	}
	return a
}

func (a *attachment) attachHook(h hook) error {
	// The return comes first, or a call that began in between would count as lost.
	err := a.attach(kprobe.Point{Function: h.function, Return: true}, h.end)
	if err == nil {
		err = a.attach(kprobe.Point{Function: h.function}, h.start)
	}
	if absent := errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.EINVAL); !absent || !h.optional && h.callers == nil {
		return err
	}
	for _, caller := range h.callers {
		if err := a.attachHook(hook{function: caller, start: h.start, end: h.end}); err != nil {
			return err
		}
	}
	return nil
}

func (a *attachment) attach(point kprobe.Point, program string) error {
	if program == "" {
		return nil
	}
	l, err := kprobe.Attach(point, a.programs.Programs[program])
	if err == nil {
		a.links = append(a.links, l)
	}
	return err
}

func (p *probes) load(a *attachment, module string, types *btf.Cache) error {
	if err := missing(module); err != nil {
		return err
	}
	kernel, err := types.Kernel()
	if err != nil {
		return fmt.Errorf("read the kernel's BTF: %w", err)
	}
	options := ebpf.CollectionOptions{MapReplacements: p.shared.Maps, Programs: ebpf.ProgramOptions{KernelTypes: kernel}}
	if own, err := types.Module(module); err == nil { // Otherwise it is built into the kernel.
		options.Programs.ExtraRelocationTargets = []*btf.Spec{own}
	}
	spec := p.spec.Copy()
	maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool {
		return !slices.ContainsFunc(hooks[module], func(h hook) bool { return name == h.start || name == h.end })
	})
	if a.programs, err = ebpf.NewCollectionWithOptions(spec, options); err != nil {
		return explain(fmt.Errorf("load the programs for %s: %w", module, err))
	}
	return nil
}

// missing returns what the host lacks for probes on a module, apart from privilege.
func missing(module string) error {
	loadable := inodeOf(filepath.Join("/sys/module", module, "initstate")) != 0
	switch {
	case moduleInode(module) == 0:
		return fmt.Errorf("the module %s is not loaded", module)
	case inodeOf("/sys/kernel/btf/vmlinux") == 0:
		return errors.New("this kernel has no BTF: use one with CONFIG_DEBUG_INFO_BTF, Linux 5.11 or later")
	case loadable && inodeOf("/sys/kernel/btf/"+module) == 0:
		return fmt.Errorf("the module %s has no BTF: build it with CONFIG_DEBUG_INFO_BTF_MODULES", module)
	case registers == [6]uint32{}:
		return fmt.Errorf("the probes do not know the registers of %s", runtime.GOARCH)
	}
	return nil
}

func explain(err error) error {
	switch {
	case !errors.Is(err, os.ErrPermission) || errors.As(err, new(*ebpf.VerifierError)) && os.Geteuid() == 0:
		return err
	case kprobe.NeedsAdmin():
		return errors.New("not permitted to probe the kernel: start with CAP_SYS_ADMIN, or with CAP_BPF and CAP_PERFMON and kernel.perf_event_paranoid=2")
	}
	return errors.New("not permitted to probe the kernel: run as root, or with CAP_BPF and CAP_PERFMON, and allow perf_event_open")
}
