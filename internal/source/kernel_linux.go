package source

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/loader"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/ring"
)

const watchInterval = 500 * time.Millisecond

// kernelSource is the tc and xdp sources: BPF programs, and the reader of their rings.
type kernelSource struct {
	probe      *loader.Probe
	reader     *ring.Reader
	targets    []loader.Target
	interfaces []packet.Interface

	watch     netdevWatch
	lastWatch time.Time
	failure   error
	// onRemoval, unless nil, is told of a removed interface, and the capture goes on without it.
	onRemoval func(line string)
}

func openKernel(options loader.Options) (*kernelSource, error) {
	watch, err := newNetdevWatch()
	if err != nil {
		return nil, err
	}
	probe, err := loader.Load(options)
	if err != nil {
		watch.close()
		return nil, err
	}
	s := &kernelSource{probe: probe, targets: options.Targets, watch: watch}
	if s.reader, err = ring.NewReader(probe.Rings(), len(s.targets)); err == nil {
		err = probe.Attach()
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	for i, target := range s.targets {
		s.interfaces = append(s.interfaces, describeTarget(target, probe.Hook(i), probe.Metadata(i)))
	}
	return s, nil
}

func describeTarget(target loader.Target, hook string, metadata loader.Metadata) packet.Interface {
	described := packet.Interface{Name: target.Name, Source: string(TC), Link: packet.LinkEthernet}
	if !strings.HasSuffix(hook, "XDP") {
		return described
	}
	described.Source = string(XDP)
	if hook == "generic XDP" {
		described.Notes = append(described.Notes,
			"the driver has no native XDP, and generic XDP slows all received traffic: --source tc is cheaper here")
	}
	if !metadata.VLAN && stripsVLANTags(target.Name) {
		described.Notes = append(described.Notes, fmt.Sprintf(
			"VLAN tags that the NIC strips are hidden from XDP: to keep them, use --source tc or run 'ethtool -K %s rxvlan off'", target.Name))
	}
	return described
}

func (s *kernelSource) Interfaces() []packet.Interface { return s.interfaces }

func (s *kernelSource) Read(batch *packet.Batch) error {
	err := s.reader.Read(batch)
	if errors.Is(err, io.EOF) {
		return cmp.Or(s.failure, err)
	}
	if err == nil && s.failure == nil && time.Since(s.lastWatch) > watchInterval {
		s.lastWatch = time.Now()
		return s.stopIfRemoved()
	}
	return err
}

func (s *kernelSource) stopIfRemoved() error {
	for i := 0; i < len(s.targets); i++ {
		target := s.targets[i]
		if !s.watch.isGone(target.Index) {
			continue
		}
		removed := fmt.Errorf("interface %s was removed, so nothing more can be captured on it", target.Name)
		if s.onRemoval == nil || len(s.targets) == 1 {
			s.failure = removed
			return s.Stop()
		}
		s.onRemoval(removed.Error())
		s.targets = slices.Concat(s.targets[:i], s.targets[i+1:])
		i--
	}
	return nil
}

func (s *kernelSource) Stop() error {
	defer s.reader.Finish()
	return s.probe.Detach()
}

func (s *kernelSource) Stats() ([]packet.Stats, error) {
	stats, err := s.probe.Stats()
	// The filter sits in the path of the frames, with no queue ahead of it.
	for i := range stats {
		stats[i].Missed = packet.Exactly(0)
	}
	return stats, err
}

func (s *kernelSource) Close() error {
	defer s.watch.close()
	err := s.probe.Close()
	if s.reader != nil {
		err = cmp.Or(err, s.reader.Close())
	}
	return err
}
