package config

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/text"
)

// usualBuffer is what a source takes when no policy on its port sets buffer.
const usualBuffer = 48 * mebibyte

// A recording's frames wait for the disk in a queue, which may grow to DefaultQueue, and all such queues together
// to DefaultQueues.
const (
	DefaultQueue  = 16 * mebibyte
	DefaultQueues = 32 * mebibyte
)

// OwnQueue returns the size of the policy's queue if its Buffer is at least DefaultQueue, and otherwise 0.
func (p Policy) OwnQueue() int64 {
	if p.Buffer < DefaultQueue {
		return 0
	}
	return p.Buffer
}

// SourceBuffer returns the size of the buffer that the policy asks its source for.
func (p Policy) SourceBuffer() int64 {
	if p.Source == sourceNone {
		return 0
	}
	return cmp.Or(p.Buffer, usualBuffer)
}

// History returns the size of the policy's recorder on each port.
func (p Policy) History() int64 {
	if p.Recorder == nil {
		return 0
	}
	return p.Recorder.Memory
}

// memory is what a configuration takes on a host.
type memory struct {
	history, buffers, queues int64
	// ports are in the order in which the policies name them, and byPort has each one's history and buffers.
	ports  []string
	byPort map[string]int64
}

func (c *Config) memory(host Host) memory {
	m := memory{byPort: map[string]int64{}}
	// Policies with the same port and source share the largest buffer that one of them sets.
	sharing := map[[2]string]Policy{}
	var sharedQueues int64
	for _, p := range c.Policies {
		for _, port := range host.portsOf(&p) {
			if !slices.Contains(m.ports, port) {
				m.ports = append(m.ports, port)
			}
			m.history, m.byPort[port] = m.history+p.History(), m.byPort[port]+p.History()
			if key := [2]string{port, p.Source}; p.Buffer >= sharing[key].Buffer {
				sharing[key] = p
			}
			if p.Record != nil && p.OwnQueue() == 0 {
				sharedQueues += DefaultQueue
			} else if p.Record != nil {
				m.queues += p.OwnQueue()
			}
		}
	}
	for key, p := range sharing {
		m.buffers, m.byPort[key[0]] = m.buffers+p.SourceBuffer(), m.byPort[key[0]]+p.SourceBuffer()
	}
	m.queues += min(sharedQueues, DefaultQueues)
	return m
}

func (m memory) describe(out *text.Page) {
	out.Linef("memory:  %s of history and %s of capture buffers, besides the program's own", text.Size(m.history), text.Size(m.buffers))
	if len(m.ports) > 1 {
		for _, port := range m.ports {
			out.Linef("           %s for %s", text.Size(m.byPort[port]), port)
		}
		out.Linef("           %s in all", text.Size(m.history+m.buffers))
	}
	if m.queues > 0 {
		out.Linef("         up to %s more for frames that wait for a slow disk", text.Size(m.queues))
	}
	if m.history > 0 {
		out.Linef("         analysing an incident takes more for a moment: some 20 MiB with 1,000 connections, and 180 MiB with 24,000 to 100,000")
	}
}
