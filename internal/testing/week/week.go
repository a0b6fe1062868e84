// Package week writes a directory of routine files as the daemon would over days, for tests and benchmarks.
package week

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Recording is one healthy connection: a WRITE at even intervals, each with its ACK a microsecond later.
type Recording struct {
	Start time.Time
	// Each of the Files lasts for Every, and has Exchanges WRITEs and a table of QPs entries.
	Files, Exchanges, QPs int
	Every                 time.Duration
	Compressed            bool
}

// The two ends.
var (
	client = netip.MustParseAddr("192.0.2.1")
	server = netip.MustParseAddr("192.0.2.2")
)

// Frames returns those of a file.
func (r Recording) Frames(file int) (frames []packet.Frame) {
	for n := file * r.Exchanges; n < (file+1)*r.Exchanges; n++ {
		at, psn := r.Start.Add(time.Duration(n)*(r.Every/time.Duration(r.Exchanges))).UnixNano(), uint32(n)%(1<<24)
		write := roce.Builder{Src: roce.GIDFrom(client), Dst: roce.GIDFrom(server), Opcode: roce.OpWriteOnly, PKey: 0xffff, QPN: 0x12, PSN: psn}
		ack := roce.Builder{Src: write.Dst, Dst: write.Src, Opcode: roce.OpAck, PKey: 0xffff, QPN: 0x11, PSN: psn, AETH: roce.AETH{Syndrome: roce.SyndromeACK}}
		frames = append(frames, packet.Frame{Data: write.Append(nil), Time: at, Direction: packet.DirectionOut},
			packet.Frame{Data: ack.Append(nil), Time: at + 1000, Direction: packet.DirectionIn})
	}
	return frames
}

// Header returns that of each file.
func (r Recording) Header() capfile.Header {
	h := capfile.Header{Interfaces: []packet.Interface{{Name: "eth0", Source: "tc", Link: packet.LinkEthernet}}, Start: r.Start}
	gids := []netip.Addr{client}
	for i := range uint32(r.QPs) {
		h.QPs = append(h.QPs, packet.QP{Device: "rxe0", Port: 1, LQPN: 0x11 + i, RQPN: 0x12 + i, Type: "RC", State: "RTS", PortGIDs: gids,
			Owner: packet.Owner{PID: 4242 + int(i), Command: "trainer"}})
	}
	return h
}

// Write makes the policy's folder in a daemon's directory, and returns the files' paths.
func (r Recording) Write(directory, policy string) (paths []string, err error) {
	if err := os.MkdirAll(filepath.Join(directory, capfile.StateFolder), 0o700); err != nil {
		return nil, err
	}
	header, ext := r.Header(), ".pcapng"
	if r.Compressed {
		ext += ".zst"
	}
	for i := range r.Files {
		frames := r.Frames(i)
		paths = append(paths, filepath.Join(directory, policy, ID(frames[0].Time)+ext))
		if err := Save(paths[i], header, frames); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// ID returns one with that time.
func ID(at int64) string {
	return fmt.Sprintf("%s-%08x", time.Unix(0, at).UTC().Format(capfile.IDTimeLayout), uint32(at/1000))
}

// The window is the daemon's, and only bad options fail.
var encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))

// Save writes a pcapng file that was last written at its last frame. It is compressed if its name says so.
func Save(path string, h capfile.Header, frames []packet.Frame) error {
	var plain, packed bytes.Buffer
	w, err := capfile.NewWriter(&plain, capfile.Pcapng, h)
	if err != nil {
		return err
	}
	w.WriteFrames(frames)
	end, counts := time.Unix(0, frames[len(frames)-1].Time), capfile.Counts{Missed: packet.Exactly(0)}
	for _, f := range frames {
		counts.Matched += 1 + uint64(f.Dropped)
	}
	err = w.Close(end, []capfile.Counts{counts})
	data := plain.Bytes()
	if filepath.Ext(path) == ".zst" {
		encoder.Reset(&packed)
		_, _ = encoder.Write(data) // A buffer takes all.
		err = errors.Join(err, encoder.Close())
		data = packed.Bytes()
	}
	return errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600), os.Chtimes(path, end, end))
}
