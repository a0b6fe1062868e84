package monitor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/packet"
)

var errNoPast = errors.New("nothing to save: no port is being captured")

// past is the recent frames of some ports, ready to be written once.
type past struct {
	header    capfile.Header
	histories []*portHistory
	unlock    func()
}

// openPast fails only with errNoPast. Otherwise the past must be closed.
func (m *Monitor) openPast(ports []*port) (*past, error) {
	m.saving.Lock()
	s := &past{unlock: m.saving.Unlock,
		header: capfile.Header{Filter: m.options.Filter.String(), Snap: packet.SnapHeaders, Application: version.Application(), Start: time.Now()}}
	for _, p := range ports {
		if m.closed {
			break
		}
		p.tap.recordPause()
		if history := p.tap.snapshot(&s.header); history != nil {
			s.histories = append(s.histories, history)
		}
	}
	if len(s.histories) == 0 {
		s.close()
		return nil, errNoPast
	}
	return s, nil
}

func (s *past) close() {
	for _, history := range s.histories {
		history.snapshot.Close()
	}
	s.unlock()
}

// Save writes the recent past of all ports to a new pcapng file in dir. Any goroutine may call it.
func (m *Monitor) Save(dir string) (path string, frames uint64, err error) {
	past, err := m.openPast(m.ports)
	if err != nil {
		return "", 0, err
	}
	defer past.close()
	file, err := createNew(dir, "rocecap-top-"+time.Now().UTC().Format("20060102T150405Z"))
	if err != nil {
		return "", 0, err
	}
	frames, err = past.write(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return "", 0, errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), frames, nil
}

// createNew neither replaces a file nor follows a link.
func createNew(dir, stem string) (*os.File, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	for n, name := 2, stem; ; n, name = n+1, fmt.Sprintf("%s-%d", stem, n) {
		file, err := os.OpenFile(filepath.Join(dir, name+".pcapng"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		switch {
		case err == nil:
			_ = file.Chmod(0o600) // undoes the umask, which can only have narrowed the mode
			return file, nil
		case !errors.Is(err, fs.ErrExist):
			return nil, fmt.Errorf("cannot save (%w): start top in a folder that can be written", err)
		}
	}
}

// portHistory reads one port's history, whose interfaces are those from first to last in the file.
type portHistory struct {
	snapshot    *recorder.Snapshot
	first, last uint16
}

// snapshot adds the tap to the header. It returns nil if the tap has no history.
func (t *tap) snapshot(header *capfile.Header) *portHistory {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.history == nil {
		return nil
	}
	p := &portHistory{snapshot: t.history.Snapshot(0), first: uint16(len(header.Interfaces))}
	p.snapshot.End()
	header.Interfaces = append(header.Interfaces, t.interfaces...)
	p.last = uint16(len(header.Interfaces) - 1)
	qps, _ := t.owners.Since(time.Time{})
	header.QPs = append(header.QPs, qps...)
	if oldest := t.history.Stats().Oldest; oldest != 0 && oldest < header.Start.UnixNano() {
		header.Start = time.Unix(0, oldest)
	}
	return p
}

// read gives the interfaces their numbers in the file.
func (p *portHistory) read(batch *packet.Batch) error {
	err := p.snapshot.Read(batch)
	for i := range batch.Frames {
		batch.Frames[i].Interface = min(p.first+batch.Frames[i].Interface, p.last)
	}
	for i := range batch.Gaps {
		batch.Gaps[i].Interface = min(p.first+batch.Gaps[i].Interface, p.last)
	}
	return err
}

func (s *past) write(file io.Writer) (frames uint64, err error) {
	var streams []func(*packet.Batch) error
	for _, history := range s.histories {
		streams = append(streams, history.read)
	}
	writer, err := capfile.NewWriter(file, capfile.Pcapng, s.header)
	if err != nil {
		return 0, err
	}
	out := output.NewFile(writer, output.Options{})
	mergeErr := source.Merge(streams, out.Write)
	totals, err := out.Close(nil)
	return totals.Written, cmp.Or(err, mergeErr)
}
