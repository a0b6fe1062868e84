package offload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	// ibdumpStart is how long a silent ibdump is watched for a failure to start.
	ibdumpStart = 2 * time.Second
	// ibdump's queue has 2^N slots of this size. Every adapter allows the deepest of these.
	ibdumpSlot                   = 8 << 10
	leastLogSlots, mostLogSlots  = 4, 13
	leastBacklog, largestBacklog = 256 << 10, 1 << 30
	erfHeaderLen                 = 16
	// ibdump's ERF times run up to 8 µs ahead within a second, and so step back at the next.
	ibdumpTimeError = int64(10 * time.Microsecond)
	lidInterval     = 10 * time.Second

	ibdumpCutShort = "frames that ibdump counted did not arrive"
)

// mstName matches the device names that ibdump's register access understands. udev may have given another.
var mstName = regexp.MustCompile(`^mlx[45]_\d+$`)

// IBDump is a source that runs NVIDIA's ibdump, and reads its pcap from a pipe. Frames are whole and unfiltered, and each
// starts with an ERF header. ibdump does not count what it loses, so Missed is unknown.
type IBDump struct {
	options    SnifferOptions
	interfaces []packet.Interface
	process    *ibdumpProcess
	backlog    *ibdumpBacklog
	startedAt  time.Time
	stopped    atomic.Bool
	// flowing is closed at the first frame, and done once ibdump has gone and the next fields are set.
	flowing, done chan struct{}
	// failure is why it ended by itself, and stopErr what went wrong after it was asked to.
	failure, stopErr error

	// These belong to the reader.
	own     portAddresses
	lidRead time.Time
}

// StartIBDump starts ibdump on an InfiniBand port. Two thirds of the buffer, at most, go to ibdump's own queue.
// AwaitStart tells whether it got going.
func StartIBDump(options SnifferOptions) (*IBDump, error) {
	program, err := CheckIBDump(options.Device, options.Port)
	if err != nil {
		return nil, err
	}
	port, size := options.Port, cmp.Or(options.BufferSize, defaultSnifferBuffer)
	logSlots := min(max(bits.Len64(uint64(size/3*2/ibdumpSlot))-1, leastLogSlots), mostLogSlots)
	// Only with "-w -" does it flush each frame, and the last ones before a stall are those that matter.
	args := []string{"-d", port.Device, "-i", strconv.Itoa(port.Number), "-b", strconv.Itoa(logSlots), "-w", "-"}
	if !mstName.MatchString(port.Device) && options.Device.PCI != "" {
		args = append(args, "-m", options.Device.PCI)
	}
	d := &IBDump{
		options: options, startedAt: time.Now(), flowing: make(chan struct{}), done: make(chan struct{}),
		backlog: newIBDumpBacklog(int(min(max(size-ibdumpSlot<<logSlots, leastBacklog), largestBacklog))),
		own:     portAddresses{lid: port.LID}, lidRead: time.Now(),
		interfaces: []packet.Interface{{Name: port.String(), Source: "ibdump", Link: packet.LinkERF, Notes: []string{
			"software timestamps, which " + text.Line(program) + " takes as it reads each frame",
			"ibdump gives no count of missed frames, copies every frame whole over PCIe, and keeps one core busy",
		}}},
	}
	d.process, err = runIBDump(program, args, port, func(line string) {
		if options.Notify != nil {
			options.Notify(port.String() + ": ibdump warns: " + line)
		}
	})
	if err != nil {
		return nil, d.onPort(err)
	}
	go d.receive(1 << logSlots)
	return d, nil
}

func (d *IBDump) onPort(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%v: %w", d.options.Port, err)
}

// AwaitStart returns at the first frame, or with why ibdump ended before it. Until that frame ibdump writes nothing, not
// even the file's header, so on a quiet port this gives up waiting. A later failure comes from Read.
func (d *IBDump) AwaitStart() error {
	select {
	case <-d.flowing:
	case <-d.done:
	case <-time.After(time.Until(d.startedAt.Add(ibdumpStart))):
	}
	if isClosed(d.flowing) || !isClosed(d.done) {
		return nil
	}
	if doubt := IBDumpDoubt(d.options.Device); doubt != "" {
		return fmt.Errorf("%w; %s", d.failure, doubt)
	}
	return d.failure
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// receive empties the pipe until ibdump has gone.
func (d *IBDump) receive(slots uint64) {
	output := &ibdumpOutput{IBDump: d, readAt: d.startedAt.UnixNano(), holdUp: holdUp{slots: slots}}
	err := d.copyFrames(output)
	if gap, ok := output.holdUp.atEnd(time.Now().UnixNano(), output.frames); ok {
		d.backlog.addGap(gap)
	}
	frames := output.frames
	asked := d.stopped.Load()
	d.process.terminate()
	_, _ = io.Copy(io.Discard, d.process.stdout) // It cannot end while it waits to write.
	ended := d.process.finish(asked || err != nil)
	if total := d.process.captured; total.Known && total.N > frames {
		d.backlog.addGap(packet.Gap{From: output.readAt, To: time.Now().UnixNano(), Frames: packet.Exactly(total.N - frames), Reason: ibdumpCutShort})
	}
	if err != nil && ended != nil {
		err = fmt.Errorf("%w; %w", err, ended)
	}
	if err = d.onPort(cmp.Or(err, ended)); asked {
		d.stopErr = err
	} else {
		d.failure = err
	}
	close(d.done)
	d.backlog.end()
}

// copyFrames returns an error only for output that is wrong. Why it ended is for the process to say.
func (d *IBDump) copyFrames(output *ibdumpOutput) error {
	reader, err := capfile.OpenStream("ibdump's output", output)
	if err == nil {
		defer func() { _ = reader.Close() }()
	}
	for previous := int64(0); err == nil; output.frames++ {
		var record *capfile.Record
		if record, err = reader.Next(); err != nil {
			break
		}
		if record.Link != packet.LinkERF || len(record.Data) < erfHeaderLen {
			return errors.New("ibdump wrote frames that are not InfiniBand: check that the program is NVIDIA's")
		}
		if output.frames == 0 {
			close(d.flowing)
		}
		frame := packet.Frame{Data: record.Data, Time: record.Time, Length: record.Length}
		if frame.Time < previous && previous-frame.Time < ibdumpTimeError {
			frame.Time = previous
		}
		previous = frame.Time
		d.backlog.add(frame)
	}
	if errors.Is(err, io.EOF) || output.silent() {
		return nil
	}
	return text.Error("ibdump's output is no sound pcap: check that the program is NVIDIA's, and that no wrapper prints to stdout", err)
}

// ibdumpOutput reads the pipe, and marks the times at which a full one may have cost frames.
type ibdumpOutput struct {
	*IBDump
	readAt int64
	bytes  int
	frames uint64
	holdUp holdUp
}

func (o *ibdumpOutput) silent() bool { return o.bytes == 0 }

func (o *ibdumpOutput) Read(b []byte) (int, error) {
	n, err := o.process.stdout.Read(b)
	if err != nil { // A deadline ends the output too.
		return n, io.EOF
	}
	now := time.Now().UnixNano()
	if gap, ok := o.holdUp.read(o.readAt, now, o.frames, o.process.wasBlocked(n)); ok {
		o.backlog.addGap(gap)
	}
	o.readAt, o.bytes = now, o.bytes+n
	return n, nil
}

// Interfaces works as in packet.Source.
func (d *IBDump) Interfaces() []packet.Interface { return d.interfaces }

// Read works as in packet.Source. If ibdump ends by itself, the error says how, after its last frame.
func (d *IBDump) Read(batch *packet.Batch) error {
	batch.Reset()
	if !d.backlog.ready() {
		ctx, cancel := context.WithTimeout(context.Background(), packet.MaxWait)
		d.backlog.await(ctx)
		cancel()
	}
	if !d.backlog.take(batch) {
		return cmp.Or(d.failure, io.EOF)
	}
	for i := range batch.Frames {
		f := &batch.Frames[i]
		if f.Direction = d.direction(f); f.Direction == packet.DirectionUnknown && time.Since(d.lidRead) > lidInterval {
			d.own.lid, d.lidRead = d.options.Port.ReadLID(), time.Now()
			f.Direction = d.direction(f)
		}
	}
	return nil
}

func (d *IBDump) direction(f *packet.Frame) packet.Direction {
	return d.own.infiniBandDirection(f.Data[erfHeaderLen:], d.options.Port.LMC)
}

// Await works as in packet.Awaiter.
func (d *IBDump) Await(ctx context.Context) { d.backlog.await(ctx) }

// StandingBy is always false: attaching takes ibdump a whole start, so it has no budget.
func (*IBDump) StandingBy() bool { return false }

// Burst has nothing to do.
func (*IBDump) Burst() {}

// Copies is always "whole".
func (*IBDump) Copies() string { return "whole" }

// Stop asks ibdump to detach and end.
func (d *IBDump) Stop() error {
	d.stopped.Store(true)
	d.process.terminate()
	return nil
}

// Stats works as in packet.Source.
func (*IBDump) Stats() ([]packet.Stats, error) { return make([]packet.Stats, 1), nil }

// Close waits for ibdump to end, and reports if its sniffer may be left attached.
func (d *IBDump) Close() error {
	_ = d.Stop()
	<-d.done
	return d.stopErr
}
