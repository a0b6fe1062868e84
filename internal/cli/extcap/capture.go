package extcap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/cli/capture"
	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const parentInterval = 200 * time.Millisecond

// Capture answers --capture. It ends with ctx, when the FIFO's reader goes, or
// when the parent process does. A clean run writes nothing to messages.
func Capture(ctx context.Context, r Request, fifo string, messages io.Writer) error {
	if !pipe.IsFIFO(fifo) {
		return RequestError{fmt.Errorf("--fifo %s is not a named pipe: to write a file, use 'rocecap capture -w FILE'", text.Quote(fifo))}
	}
	ctx, stop := whileParentLives(ctx)
	defer stop()
	// Open the FIFO before anything else can fail, since Wireshark waits until it has had a writer.
	out, err := pipe.Open(ctx, fifo, func() {})
	if err != nil {
		return err
	}
	defer func() { _ = out.Close() }() // A pipe has nothing to flush.

	request, err := r.parse()
	if err != nil {
		return err
	}
	isUser := os.Geteuid() > 0
	if r.Sudo && isUser {
		return throughSudo(ctx, r, out, messages)
	}
	err = stream(ctx, request, out, messages)
	if errors.Is(err, os.ErrPermission) && isUser {
		return fmt.Errorf("%w; or turn on 'Capture through sudo' in the interface's options (-o %s:true)", err, preference(r.Interface, "sudo"))
	}
	return err
}

// whileParentLives polls, because a parent-death signal would come when one thread of Wireshark ends.
func whileParentLives(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := context.WithCancel(ctx)
	parent := os.Getppid()
	go func() {
		for ctx.Err() == nil && os.Getppid() == parent {
			time.Sleep(parentInterval)
		}
		stop()
	}()
	return ctx, stop
}

func stream(ctx context.Context, request source.Request, out *os.File, messages io.Writer) error {
	if err := checkLink(request); err != nil {
		return err
	}
	var said notices
	var droppedBetween uint64
	session, err := capture.Start(ctx, capture.Job{
		Request: request, Path: pipe.Stdout, Format: capfile.Pcapng, Output: out, Console: console.New(&said),
		Observe: func(batch *packet.Batch) {
			for i := range batch.Frames {
				droppedBetween += uint64(batch.Frames[i].Dropped)
			}
		},
	})
	if err != nil {
		return pipe.UnlessClosed(err)
	}
	totals, err := session.Run(ctx)
	if reader := pipe.From(ctx, out); reader != nil && reader.ReaderGone() {
		// Frames that came after Wireshark closed the FIFO do not count as dropped.
		totals.Dropped = droppedBetween
	}
	said.report(messages, totals)
	return err
}

// checkLink refuses a link that is down. 'rocecap capture' would warn and wait, but Wireshark shows no message until a
// capture has ended.
func checkLink(request source.Request) error {
	if !canCapture {
		return nil // Opening the source reports this error.
	}
	target, err := rdma.Resolve(request.Targets[0])
	if err != nil {
		return err
	}
	const thenRetry = ", and start the capture again"
	name := text.Line(target.Netdev)
	// An InfiniBand port works without its netdev, and another namespace may hold a RoCE port's.
	if netdev, err := net.InterfaceByName(target.Netdev); err == nil && !target.Port.InfiniBand {
		if netdev.Flags&net.FlagUp == 0 {
			return fmt.Errorf("%[1]s is down: run 'ip link set %[1]s up'"+thenRetry, name)
		}
		if netdev.Flags&net.FlagRunning == 0 {
			return fmt.Errorf("the link of %s is down: check its cable and the switch's port"+thenRetry, name)
		}
	}
	if target.Port.State == "DOWN" && !request.Mirror {
		return fmt.Errorf("the port %s is down: check its cable and the switch's port"+thenRetry, text.Line(target.Port.String()))
	}
	return nil
}
