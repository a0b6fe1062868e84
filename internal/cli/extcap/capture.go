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
	"github.com/rocecap/rocecap/internal/capture"
	"github.com/rocecap/rocecap/internal/pipe"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const parentInterval = 200 * time.Millisecond

// Capture answers --capture. It ends with ctx, when the FIFO's reader goes, or
// when the parent process does. A clean run writes nothing to messages.
func Capture(ctx context.Context, r Request, fifo string, messages io.Writer) error {
	if !pipe.IsFIFO(fifo) {
		return RequestError{fmt.Errorf("--fifo %s is not a named pipe: to write a file, use 'rocecap capture -w FILE'", plaintext.Quote(fifo))}
	}
	ctx, stop := whileParentLives(ctx)
	defer stop()
	// Before anything else can fail, since Wireshark waits until the FIFO has had a writer.
	out, err := pipe.Open(ctx, fifo, func() {})
	if err != nil {
		return err
	}
	defer func() { _ = out.Close() }() // A pipe holds nothing back.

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
	session, err := capture.Start(ctx, capture.Job{
		Request: request, Path: capture.Stdout, Format: capfile.Pcapng, Output: out, Console: capture.NewConsole(&said),
	})
	if err != nil {
		return capture.UnlessClosedPipe(err)
	}
	var droppedBetween uint64
	session.Observe(func(batch *packet.Batch) {
		for i := range batch.Frames {
			droppedBetween += uint64(batch.Frames[i].Dropped)
		}
	})
	totals, err := session.Run(ctx)
	if reader := pipe.From(ctx, out); reader != nil && reader.ReaderGone() {
		// What came after Wireshark had had enough is not lost.
		totals.Dropped = droppedBetween
	}
	said.tell(messages, totals)
	return err
}

// checkLink refuses what 'rocecap capture' would warn of and wait for: Wireshark
// shows no message until a capture has ended.
func checkLink(request source.Request) error {
	if !canCapture {
		return nil // The source says why not.
	}
	target, err := rdma.Resolve(request.Targets[0])
	if err != nil {
		return err
	}
	const thenRetry = ", and start the capture again"
	name := plaintext.Line(target.Netdev)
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
		return fmt.Errorf("the port %s is down: check its cable and the switch's port"+thenRetry, plaintext.Line(target.Port.String()))
	}
	return nil
}
