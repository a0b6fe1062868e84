package journal

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"sync"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/bpf"
)

// probes is the journal's part in the kernel.
type probes struct {
	spec *ebpf.CollectionSpec
	// shared has the maps, and the program that tells of new modules.
	shared     *ebpf.Collection
	moduleLoad link.Link
	reader     *ringbuf.Reader
	record     ringbuf.Record
	// ready is the ring again, for Go's poller: the reader's own wait would keep others from reading.
	ready *os.File

	mu      sync.Mutex
	modules map[string]*attachment
	// abandoned counts the calls whose return was never seen, and skipped the runs that detached programs missed.
	abandoned, skipped uint64
}

func openProbes() (_ *probes, err error) {
	if err := missing(coreModule); err != nil {
		return nil, err
	}
	p := &probes{modules: map[string]*attachment{}}
	if p.spec, err = bpf.JournalSpec(); err != nil {
		return nil, err
	}
	if err = p.open(); err != nil {
		err = explain(err)
	} else {
		p.attach()
		err = p.failures()[coreModule]
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *probes) open() (err error) {
	namespace := uint32(inodeOf("/proc/self/ns/pid"))
	if err := cmp.Or(p.spec.Variables["registers"].Set(registers), p.spec.Variables["pid_namespace"].Set(namespace)); err != nil {
		return err
	}
	spec := p.spec.Copy()
	maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool { return name != "module_loaded" })
	if p.shared, err = ebpf.NewCollection(spec); err != nil {
		return err
	}
	for _, own := range []string{".rodata", ".bss"} { // Each collection has its own.
		_ = p.shared.DetachMap(own).Close()
	}
	events := p.shared.Maps["events"]
	if p.reader, err = ringbuf.NewReader(events); err != nil {
		return err
	}
	p.reader.SetDeadline(time.Unix(1, 0))
	fd, err := unix.FcntlInt(uintptr(events.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	if p.ready = os.NewFile(uintptr(fd), "journal"); err != nil {
		return err
	}
	p.moduleLoad, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: "module_load", Program: p.shared.Programs["module_loaded"]})
	return err
}

// attach probes the modules that have been loaded since the last call, and reports whether there were any.
func (p *probes) attach() (changed bool) {
	types := btf.NewCache()
	for module := range hooks {
		p.mu.Lock()
		old := p.modules[module]
		p.mu.Unlock()
		inode := moduleInode(module)
		if old != nil && old.inode == inode || old == nil && inode == 0 {
			continue
		}
		var fresh *attachment
		if inode != 0 {
			fresh, changed = p.attachModule(module, types), true
		}
		p.mu.Lock()
		if delete(p.modules, module); fresh != nil {
			p.modules[module] = fresh
		}
		if old != nil {
			p.skipped += old.skipped()
		}
		p.mu.Unlock()
		if old != nil {
			old.close()
		}
	}
	return changed
}

// failures has an entry for each loaded module of interest, which is nil if its probes are attached.
func (p *probes) failures() map[string]error {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := map[string]error{}
	for module, a := range p.modules {
		if a.inode == moduleInode(module) { // Nothing tells of a module that is removed.
			all[module] = a.err
		}
	}
	return all
}

// watch calls ready whenever there may be events, until the probes are closed.
func (p *probes) watch(ready func()) {
	if conn, err := p.ready.SyscallConn(); err == nil {
		_ = conn.Read(func(uintptr) bool { ready(); return false })
	}
}

func (p *probes) pending() int { return p.reader.AvailableBytes() }

// next returns the next event, which is valid until the next call, with its time. It returns nil if there is none.
func (p *probes) next() (*bpf.QPEvent, time.Time) {
	// The first error may be left over from the last time that the ring ran empty.
	for p.pending() > 0 {
		switch err := p.reader.ReadInto(&p.record); {
		case err == nil:
			event := (*bpf.QPEvent)(unsafe.Pointer(&p.record.RawSample[0]))
			return event, wallTime(event.Time)
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return nil, time.Time{}
		}
	}
	return nil, time.Time{}
}

// wallTime converts a reading of CLOCK_MONOTONIC. It looks again if the thread was put aside between the two clocks.
func wallTime(monotonic uint64) time.Time {
	const precision = 200 * time.Microsecond
	for tries := 1; ; tries++ {
		var clock unix.Timespec
		before := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // That clock always exists.
		if time.Since(before) < precision || tries == 5 {
			return before.Add(time.Duration(int64(monotonic) - clock.Nano())).UTC()
		}
	}
}

// abandon counts as lost the calls that began more than age ago. It reports whether any others are under way.
func (p *probes) abandon(age time.Duration) (more bool) {
	var key bpf.QPCallKey
	var call bpf.QPCall
	var old []bpf.QPCallKey
	calls := p.shared.Maps["calls"]
	for all := calls.Iterate(); all.Next(&key, &call); {
		if time.Since(wallTime(call.Event.Time)) > age {
			old = append(old, key)
		} else {
			more = true
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range old {
		if calls.Delete(key) == nil {
			p.abandoned++
		}
	}
	return more
}

// lost counts the events that will never be read.
func (p *probes) lost() (n uint64) {
	_ = p.shared.Maps["lost"].Lookup(uint32(0), &n) // An array always has its entry.
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range p.modules {
		n += a.skipped()
	}
	return n + p.abandoned + p.skipped
}

// skipped counts the runs that the kernel left out because another program was running on that CPU.
func (a *attachment) skipped() (n uint64) {
	if a.programs == nil {
		return 0
	}
	for _, program := range a.programs.Programs {
		if stats, err := program.Stats(); err == nil {
			n += stats.RecursionMisses
		}
	}
	return n
}

// close ends watch. No other method may be running.
func (p *probes) close() {
	if p.ready != nil {
		_ = p.ready.Close() // waits for watch
	}
	var closing sync.WaitGroup
	for _, a := range p.modules {
		closing.Go(a.close)
	}
	if p.moduleLoad != nil {
		_ = p.moduleLoad.Close()
	}
	closing.Wait()
	if p.reader != nil {
		_ = p.reader.Close()
	}
	if p.shared != nil {
		p.shared.Close()
	}
}
