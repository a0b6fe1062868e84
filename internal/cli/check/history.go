// Package check works out what a configuration would do on this host.
package check

import (
	"net/netip"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

const (
	// The path MTUs are the powers of two between these.
	leastPathMTU, mostPathMTU = 256, 4096
	// headerRoom is what the kernel takes off a netdev's MTU to find the path MTU.
	headerRoom = 96
	// frameSpacing is Ethernet's FCS, preamble and gap.
	frameSpacing = 24
)

type link struct {
	bitsPerSecond float64
	mtu           int
}

// Host finds each policy's ports, and what its recorder holds on the fastest. A port that is not here is no
// mistake: the file may be for another host.
func Host(c *config.Config) config.Host {
	host := config.Host{Ports: map[string][]string{}}
	devices, _ := rdma.Devices() // With none, a pattern matches nothing.
	links := map[string]link{}   // Finding one reads whole GID tables.
	for _, p := range c.Policies {
		host.Ports[p.Name] = source.Expand(p.Targets(), devices)
		var fastest link
		for _, port := range host.Ports[p.Name] {
			l, asked := links[port]
			if !asked {
				if target, err := rdma.Resolve(port); err == nil {
					l.bitsPerSecond, l.mtu = target.Speed()
				}
				links[port] = l
			}
			if l.bitsPerSecond >= fastest.bitsPerSecond {
				fastest = l
			}
		}
		if p.Recorder != nil && p.SourceBuffer() > 0 {
			host.Histories = append(host.Histories, fastest.history(&p))
		}
	}
	return host
}

// history goes by the frames in the middle of a long message, which are as large as the link allows.
func (l link) history(p *config.Policy) config.History {
	payload := mostPathMTU
	for l.mtu > 0 && payload > leastPathMTU && payload+headerRoom > l.mtu {
		payload /= 2
	}
	address := roce.GIDFrom(netip.IPv4Unspecified())
	builder := roce.Builder{Src: address, Dst: address, Opcode: roce.OpWriteMiddle, Payload: make([]byte, payload)}
	frame := builder.Append(nil)
	var parsed roce.Packet
	parsed.Parse(frame)
	frames := recorder.Capacity(p.Recorder.Memory, p.Recorder.Workers, max(min(len(frame), source.Keep(p.Snap, &parsed))-parsed.HeaderEnd(), 0))
	return config.History{
		Policy: p.Name, Frames: frames, Payload: payload,
		Bits: 8 * float64(frames) * float64(len(frame)+frameSpacing), BitsPerSecond: l.bitsPerSecond,
	}
}
