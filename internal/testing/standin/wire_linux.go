package standin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unsafe"
)

// counterBeat is how often a Wire moves the counters. The kernel caches them for as long.
const counterBeat = 10 * time.Millisecond

// Wire drives a port's paced feed, and moves the port's counters of received traffic to match.
type Wire struct {
	machine   *Machine
	device    string
	port      int
	frameSize float64
	stop      chan struct{}
	counting  sync.WaitGroup

	mu sync.Mutex
	// frames had passed by the time at.
	rate, frames float64
	at           time.Time
	sent         uint64
	err          error
}

// Wire starts at a rate of 0. Close it before the machine.
func (m *Machine) Wire(device string, port int) (*Wire, error) {
	i := slices.IndexFunc(m.host.Devices, func(d Device) bool { return d.Name == device && port >= 1 && port <= len(d.Ports) })
	if i < 0 || !m.host.Devices[i].Ports[port-1].Feed.Paced {
		return nil, fmt.Errorf("%s:%d has no paced feed", device, port)
	}
	w := &Wire{machine: m, device: device, port: port, stop: make(chan struct{}), at: time.Now()}
	frames := m.host.Devices[i].Ports[port-1].Feed.Frames
	for _, frame := range frames {
		w.frameSize += float64(len(frame)) / float64(len(frames))
	}
	w.counting.Go(func() {
		for tick := time.Tick(counterBeat); ; {
			select {
			case <-w.stop:
				return
			case <-tick:
				w.mu.Lock()
				w.count()
				w.mu.Unlock()
			}
		}
	})
	return w, nil
}

func (w *Wire) count() {
	now := time.Now()
	w.frames, w.at = w.frames+w.rate*now.Sub(w.at).Seconds(), now
	if w.rate > 0 {
		w.err = cmp.Or(w.err, errors.Join(
			w.machine.SetCounter(w.device, w.port, "counters/port_rcv_packets", uint64(w.frames)),
			w.machine.SetCounter(w.device, w.port, "counters/port_rcv_data", uint64(w.frames*w.frameSize/4))))
	}
}

// SetRate takes frames a second.
func (w *Wire) SetRate(rate int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count()
	w.rate = float64(rate)
	return w.machine.setProgress(w.device, w.port, unsafe.Offsetof(progressFile{}.Rate), uint64(rate))
}

// Send puts the next of the feed's Occasional frames on the wire now. Only a flow that is there now gets it.
func (w *Wire) Send() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent++
	return w.machine.setProgress(w.device, w.port, unsafe.Offsetof(progressFile{}.Sent), w.sent)
}

// Close stops the counters, and returns the first failure to set one.
func (w *Wire) Close() error {
	close(w.stop)
	w.counting.Wait()
	return w.err
}
