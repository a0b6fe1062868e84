// Package ibdump stands in for Mellanox's ibdump: it writes every frame of one
// RDMA port to a classic pcap file. docs/ibdump.md compares the two.
package ibdump

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capture"
	"github.com/rocecap/rocecap/internal/pipe"
	"github.com/rocecap/rocecap/packet"
)

// Job is a capture to run.
type Job struct {
	// Device is a device or a netdev. If it is empty, the first device is used.
	Device string
	// Port is 0 for the one that Device implies, or else port 1.
	Port int
	// Path is the file to write, or capture.Stdout.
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

// dump is a capture that has started.
type dump struct {
	source   packet.Source
	rewriter *rewriter
	store    store
	screen   *screen
	// pipe is nil unless the frames go to one.
	pipe *pipe.Writer
}

// Run captures until the context ends or the memory is full. It opens the
// output last, so that a failed start neither leaves a file nor empties one.
func Run(ctx context.Context, job Job) error {
	d := dump{screen: newScreen(job)}
	target, err := job.target()
	if err != nil {
		return err
	}
	if err := job.checkMemory(); err != nil {
		return err
	}
	var stream io.Writer
	if job.Path == capture.Stdout {
		stream = job.Stdout
	} else if pipe.IsFIFO(job.Path) {
		var fifo *os.File
		if fifo, err = pipe.Open(ctx, job.Path, func() { d.screen.line("waiting for a reader of " + job.Path) }); err != nil {
			return err
		}
		defer func() { _ = fifo.Close() }() // A pipe holds nothing back.
		stream = fifo
	}
	if d.pipe = pipe.From(ctx, stream); d.pipe != nil {
		stream = d.pipe
	}
	if d.source, err = openSource(target, job.Slots, d.screen.line); err != nil {
		return err
	}
	iface := d.source.Interfaces()[0]
	d.rewriter = newRewriter(job, iface.Link)
	iface.Link = d.rewriter.link
	writer, err := openWriter(job.Path, stream, iface)
	if err != nil {
		return errors.Join(capture.UnlessClosedPipe(err), d.source.Close())
	}
	d.store = newStore(job, writer)
	d.screen.start(iface)
	return d.run(ctx, writer)
}

func openWriter(path string, stream io.Writer, iface packet.Interface) (*capfile.Writer, error) {
	header := capfile.Header{Interfaces: []packet.Interface{iface}, OldPcap: true}
	if stream != nil {
		return capfile.NewWriter(stream, capfile.Pcap, header)
	}
	return capfile.Create(path, capfile.Pcap, header)
}

func (d *dump) run(ctx context.Context, writer *capfile.Writer) error {
	// From its own goroutine, so that sniffing ends even while the output blocks.
	stopped := make(chan error, 1)
	ctx, stop := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { stopped <- d.source.Stop() })

	pumpErr := d.pump()
	stop()
	stopErr := <-stopped
	stats, statsErr := d.source.Stats()
	closeErr := d.source.Close()
	full := d.store.full()
	writeErr := d.store.close()

	var missed packet.Count
	if statsErr == nil {
		missed = stats[0].Missed
	}
	written, _ := writer.Written()
	d.screen.finish(written, missed, full)
	return cmp.Or(capture.UnlessClosedPipe(pumpErr), capture.UnlessClosedPipe(writeErr), stopErr, statsErr, closeErr)
}

func (d *dump) pump() error {
	var batch packet.Batch
	for !d.store.full() {
		err := d.source.Read(&batch)
		d.screen.gaps(batch.Gaps)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		d.rewriter.rewrite(batch.Frames)
		taken, err := d.store.add(batch.Frames)
		d.screen.count(batch.Frames[:taken], d.rewriter.headerLen())
		if err != nil {
			return err
		}
		if len(batch.Frames) == 0 && d.pipe != nil && d.pipe.ReaderGone() {
			return syscall.EPIPE
		}
	}
	return nil
}
