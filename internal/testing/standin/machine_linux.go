package standin

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// Machine is a running made-up host.
type Machine struct {
	host Host
	dir  string
	work chan func()
}

// Boot makes the host. Close it when done.
func Boot(host Host) (*Machine, error) {
	dir, err := os.MkdirTemp("", "standin-")
	if err != nil {
		return nil, err
	}
	m := &Machine{host: host, dir: dir, work: make(chan func())}
	go m.serve()
	if err = m.writeFiles(); err == nil {
		err = m.Do(m.enter)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// serve owns the thread that lives in the namespaces. It never unlocks it, so
// the thread ends with the machine.
func (m *Machine) serve() {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// The main thread cannot end, and /proc/self shows its namespaces.
		defer runtime.UnlockOSThread()
		done := make(chan struct{})
		go func() { m.serve(); close(done) }()
		<-done
		return
	}
	for job := range m.work {
		job()
	}
}

func (m *Machine) writeFiles() error {
	files := m.host.libraryFiles()
	if !m.host.NoLibrary {
		code, err := library()
		if err != nil {
			return err
		}
		files[libraryName] = code
	}
	for name, data := range files {
		if err := writeFile(filepath.Join(m.dir, name), data); err != nil {
			return err
		}
	}
	return m.host.sysfs().write(m.dir)
}

// Do calls f on a thread inside the host, to read its sysfs or change its
// netdevs. Goroutines that f starts are outside, and f must not call t.Fatal.
func (m *Machine) Do(f func() error) error {
	result := make(chan error)
	m.work <- func() { result <- f() }
	return <-result
}

// Start starts cmd on the host, and the caller waits for it. The library heeds
// CAP_NET_RAW, CAP_IPC_LOCK and the memlock limit: use setpriv and prlimit to
// take them away, and stay user 0, who alone may write its journal.
func (m *Machine) Start(cmd *exec.Cmd) error {
	cmd.Env = append(cmd.Environ(), "LD_LIBRARY_PATH="+m.dir, "STANDIN_DIR="+m.dir)
	return m.Do(cmd.Start)
}

// Run starts cmd on the host and waits for it.
func (m *Machine) Run(cmd *exec.Cmd) error {
	if err := m.Start(cmd); err != nil {
		return err
	}
	return cmd.Wait()
}

// Close removes the host. Its programs must have ended.
func (m *Machine) Close() error {
	close(m.work)
	// The mounts beneath the folder exist only inside the host, so this cannot reach through them.
	return os.RemoveAll(m.dir)
}
