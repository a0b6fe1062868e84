package monitor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/sink"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/packet"
)

// Save writes the recent past of all ports to a new pcapng file in dir. Any goroutine may call it.
func (m *Monitor) Save(dir string) (path string, frames uint64, err error) {
	m.saving.Lock()
	defer m.saving.Unlock()
	now := time.Now()
	header := capfile.Header{Filter: m.options.Filter.String(), Snap: packet.SnapHeaders, Application: version.Application(), Start: now}
	var pasts []*past
	for _, p := range m.ports {
		if m.closed {
			break
		}
		if past := p.tap.past(&header); past != nil {
			defer past.snapshot.Close()
			pasts = append(pasts, past)
		}
	}
	if len(pasts) == 0 {
		return "", 0, errors.New("nothing to save: no port is being captured")
	}
	file, err := createNew(dir, "rocecap-top-"+now.UTC().Format("20060102T150405Z"))
	if err != nil {
		return "", 0, err
	}
	frames, err = write(file, header, pasts)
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
		file, err := os.OpenFile(filepath.Clean(filepath.Join(dir, name+".pcapng")), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		switch {
		case err == nil:
			_ = file.Chmod(0o600) // undoes the umask, which can only have narrowed the mode
			return file, nil
		case !errors.Is(err, fs.ErrExist):
			return nil, fmt.Errorf("cannot save (%w): start top in a folder that can be written", err)
		}
	}
}

// past reads one port's history, whose interfaces are those from first to last in the file.
type past struct {
	snapshot    *recorder.Snapshot
	first, last uint16
	batch       packet.Batch
	next        int
	ended       bool
}

// past adds the tap to the header. It returns nil if the tap has no history.
func (t *tap) past(header *capfile.Header) *past {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.history == nil {
		return nil
	}
	p := &past{snapshot: t.history.Snapshot(0), first: uint16(len(header.Interfaces))}
	p.snapshot.End()
	header.Interfaces = append(header.Interfaces, t.interfaces...)
	p.last = uint16(len(header.Interfaces) - 1)
	header.QPs = append(header.QPs, t.owners.Since(time.Time{})...)
	if oldest := t.history.Stats().Oldest; oldest != 0 && oldest < header.Start.UnixNano() {
		header.Start = time.Unix(0, oldest)
	}
	return p
}

// head returns the next frame, or nil at the end. It writes the gaps that come ahead of it.
func (p *past) head(out sink.Sink) (*packet.Frame, error) {
	for p.next == len(p.batch.Frames) && !p.ended {
		p.next = 0
		err := p.snapshot.Read(&p.batch)
		if p.ended = errors.Is(err, io.EOF); err != nil && !p.ended {
			return nil, err
		}
		for i := range p.batch.Gaps {
			p.batch.Gaps[i].Interface = min(p.first+p.batch.Gaps[i].Interface, p.last)
		}
		if err := out.Write(&packet.Batch{Gaps: p.batch.Gaps}); err != nil {
			return nil, err
		}
	}
	if p.ended {
		return nil, nil
	}
	return &p.batch.Frames[p.next], nil
}

func write(file io.Writer, header capfile.Header, pasts []*past) (frames uint64, err error) {
	writer, err := capfile.NewWriter(file, capfile.Pcapng, header)
	if err != nil {
		return 0, err
	}
	out := sink.NewFile(writer, sink.Options{})
	mergeErr := merge(out, pasts)
	totals, err := out.Close(nil)
	if err == nil {
		err = mergeErr
	}
	return totals.Written, err
}

// merge writes the ports' frames in order of time.
func merge(out sink.Sink, pasts []*past) error {
	one := packet.Batch{Frames: make([]packet.Frame, 1)}
	for frame := &one.Frames[0]; ; {
		var from *past
		for _, p := range pasts {
			head, err := p.head(out)
			if err != nil {
				return err
			}
			if head != nil && (from == nil || head.Time < frame.Time) {
				from, *frame = p, *head
			}
		}
		if from == nil {
			return nil
		}
		from.next++
		frame.Interface = min(from.first+frame.Interface, from.last)
		if err := out.Write(&one); err != nil {
			return err
		}
	}
}
