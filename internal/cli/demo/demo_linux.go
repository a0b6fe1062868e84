package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/cli/capture"
	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/demo/conversation"
	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text/describe"
	"github.com/rocecap/rocecap/roce"
)

// Run plays the conversation, lists it on out with the verdict, and leaves its capture at path.
func Run(ctx context.Context, path string, out io.Writer, messages *console.Console) error {
	selection, err := filter.Parse("gid 192.0.2.1")
	if err != nil {
		return err
	}
	network, err := netlab.New(netlab.Options{})
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w: run the demo as root", err)
	}
	if err != nil {
		return err
	}
	defer func() { _ = network.Close() }()
	messages.Line("made a private network namespace with a veth pair; the host's interfaces are not touched")

	var session *capture.Session
	err = network.Do(func() (err error) {
		session, err = capture.Start(ctx, capture.Job{
			Request: source.Request{Targets: []string{netlab.Near}, Kind: source.TC, Selections: []source.Selection{{Filter: selection}}},
			Path:    path,
			Format:  capfile.FormatOf(path),
			Console: messages,
		})
		return err
	})
	if err != nil {
		return err
	}

	// The whole conversation fits in the ring, so it can be drained afterwards.
	frames := conversation.WithLoss()
	playErr := play(network, frames)
	list(out, frames)
	ended, end := context.WithCancel(ctx)
	end()
	totals, err := session.Run(ended)
	if err := cmp.Or(playErr, err); err != nil {
		return err
	}
	if totals.Written != uint64(len(frames)) {
		return fmt.Errorf("played %d frames but captured %d: please report this, with the kernel's version", len(frames), totals.Written)
	}
	return explain(path, out, messages)
}

// explain prints the verdict, and leaves the report beside the capture.
func explain(path string, out io.Writer, messages *console.Console) error {
	found, err := analyze.Run(analyze.Options{Paths: []string{path}})
	if err != nil {
		return err
	}
	page := path + ".html"
	if extension := filepath.Ext(path); strings.HasPrefix(extension, ".pcap") {
		page = strings.TrimSuffix(path, extension) + ".html"
	}
	if err := html.Save(page, found); err != nil {
		return err
	}
	for _, result := range []string{path, page} {
		giveToCaller(result)
	}
	fmt.Fprintf(out, "\n%s\n", found.Verdict)
	messages.Line("open " + page + " in a browser for the report, or " + path + " in Wireshark")
	return nil
}

// giveToCaller lets whoever ran sudo open a private file that holds only made-up traffic.
func giveToCaller(path string) {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if info, err := os.Lstat(path); cmp.Or(uidErr, gidErr, err) == nil && info.Mode().IsRegular() {
		_ = os.Lchown(path, uid, gid) // If this fails, root can still open the file.
	}
}

// play sends each frame from its own end, on time. The capture is at the
// requester, which sends a frame whether or not the network delivers it.
func play(network *netlab.Net, frames []conversation.Frame) error {
	senders := map[bool]*netlab.Sender{}
	for fromRequester, name := range map[bool]string{true: netlab.Near, false: netlab.Far} {
		sender, err := network.Sender(name)
		if err != nil {
			return err
		}
		defer func() { _ = sender.Close() }()
		senders[fromRequester] = sender
	}
	start := time.Now()
	for _, frame := range frames {
		for time.Since(start) < frame.At { //nolint:revive // the gaps are shorter than a sleep can be
		}
		if err := senders[frame.FromRequester].Send(frame.Data); err != nil {
			return err
		}
	}
	return nil
}

func list(out io.Writer, frames []conversation.Frame) {
	var p roce.Packet
	for i, frame := range frames {
		if !p.Parse(frame.Data) {
			continue
		}
		line := describe.AppendLine(fmt.Appendf(nil, "%2d ", i+1), &p)
		if frame.Lost {
			line = append(line, "   <- never reaches the peer"...)
		}
		_, _ = out.Write(append(line, '\n'))
	}
}
