// Package ibdump stands in for Mellanox's ibdump: it writes every frame of one
// RDMA port to a classic pcap file. docs/ibdump.md compares the two.
package ibdump

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

// Job is a capture to run.
type Job struct {
	// Device is a device or a netdev. If it is empty, the first device is used.
	Device string
	// Port is 0 for the one that Device implies, or else port 1.
	Port int
	// Path is the file to write, or pipe.Stdout.
	Path string
	// Slots is the depth of the receive queue.
	Slots int
	// Memory, unless 0, is how many bytes to capture before writing any.
	Memory int64
	// WriterBuffer, unless 0, is the size of each of a writer thread's two buffers.
	WriterBuffer int64
	ERF          ERF
	Decap        bool
	Silent       bool
	// Stdout takes the progress, or the frames; Stderr takes the messages.
	Stdout, Stderr io.Writer
}

var errFull = errors.New("the memory of -M is full")

// dump is a running capture.
type dump struct {
	job      Job
	screen   *screen
	output   *pipe.Output
	rewriter *rewriter
	writer   *capfile.Writer
	store    store
}

// Run captures until the context ends, the memory is full or the source is lost. Like ibdump, it opens no other.
func Run(ctx context.Context, job Job) error {
	d := &dump{job: job, screen: newScreen(job)}
	target, err := job.target()
	if err != nil {
		return err
	}
	if err := job.checkMemory(); err != nil {
		return err
	}
	if d.output, err = pipe.OpenOutput(ctx, job.Path, job.Stdout, d.screen.line); err != nil {
		return err
	}
	defer d.output.Close()
	supervisor := source.NewSupervisor(d)
	if err := supervisor.Open(job.request(target, d.screen.line)); err != nil {
		return pipe.UnlessClosed(err)
	}
	select {
	case <-ctx.Done():
	case <-supervisor.Ended():
	}
	failure, closeErr := supervisor.Close("")
	if errors.Is(failure, errFull) {
		failure = nil
	}
	counts, _ := supervisor.TakeCounts() // It cannot fail once the source is closed.
	full := d.store.full()
	writeErr := d.store.close()
	written, _ := d.writer.Written()
	d.screen.finish(written, counts.Missed, full)
	return cmp.Or(pipe.UnlessClosed(failure), pipe.UnlessClosed(writeErr), closeErr)
}

// Opened creates the file only now, so that a failed start neither leaves one nor empties one.
func (d *dump) Opened(live *source.Live) (err error) {
	interfaces := slices.Clone(live.Interfaces()) // several for the sniffer flags of a bond
	d.rewriter = newRewriter(d.job, interfaces[0].Link)
	for i := range interfaces {
		interfaces[i].Link = d.rewriter.link
	}
	if d.writer, err = d.output.Create(capfile.Pcap, header(interfaces...)); err != nil {
		return err
	}
	d.store = newStore(d.job, d.writer)
	d.screen.start(interfaces)
	return nil
}

func header(interfaces ...packet.Interface) capfile.Header {
	return capfile.Header{Interfaces: interfaces, OldPcap: true}
}

// Consume stores a batch.
func (d *dump) Consume(batch *packet.Batch) error {
	d.screen.gaps(batch.Gaps)
	d.rewriter.rewrite(batch.Frames)
	taken, err := d.store.add(batch.Frames)
	d.screen.count(batch.Frames[:taken], d.rewriter.headerLen())
	switch {
	case err != nil:
		return err
	case d.store.full():
		return errFull
	case len(batch.Frames) == 0 && d.output.ReaderGone():
		return syscall.EPIPE
	}
	return nil
}
