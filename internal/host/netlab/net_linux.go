package netlab

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Net is a network namespace with the interfaces Near, Far and lo, all up.
type Net struct {
	namespace netns.NsHandle
}

// New makes a Net. It needs root.
func New(o Options) (*Net, error) {
	n := &Net{namespace: netns.None()}
	unshare := func() (err error) {
		if n.namespace, err = netns.New(); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		return nil
	}
	if err := visit(unshare, func() error { return addLinks(o) }); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Do calls f on the calling goroutine, with its thread inside the namespace.
// Goroutines that f starts are outside; sockets that it opens stay inside.
func (n *Net) Do(f func() error) error {
	return visit(func() error {
		if err := netns.Set(n.namespace); err != nil {
			return fmt.Errorf("enter the network namespace: %w", err)
		}
		return nil
	}, f)
}

// Start starts cmd inside the namespace. The child still sees the host's
// interfaces in /sys/class/net, which follows the mount and not the process.
func (n *Net) Start(cmd *exec.Cmd) error {
	return n.Do(cmd.Start)
}

// Close lets go of the namespace, which lasts until its sockets are closed and
// its processes have ended.
func (n *Net) Close() error {
	if !n.namespace.IsOpen() {
		return nil
	}
	return n.namespace.Close()
}

// visit moves the calling thread with enter, calls f, and moves it back.
func visit(enter, f func() error) (err error) {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("open the current network namespace: %w", err)
	}
	// Deferred, since f may end its goroutine, as t.Fatal does.
	defer func() {
		if backErr := returnTo(home); backErr != nil {
			// The thread stays locked, so no other goroutine lands in the wrong network.
			err = errors.Join(err, fmt.Errorf("leave the network namespace: %w", backErr))
		} else {
			runtime.UnlockOSThread()
		}
		_ = home.Close()
	}()
	if err := enter(); err != nil {
		return err
	}
	return f()
}

func returnTo(home netns.NsHandle) error {
	if here, err := netns.Get(); err == nil {
		neverLeft := here.Equal(home)
		_ = here.Close()
		if neverLeft {
			return nil // and setns would be refused to a user who could not leave
		}
	}
	return netns.Set(home)
}

func addLinks(o Options) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = Near
	attrs.MTU = cmp.Or(o.MTU, 1500)
	attrs.NumRxQueues = cmp.Or(o.Queues, 1)
	attrs.NumTxQueues = attrs.NumRxQueues
	pair := netlink.NewVeth(attrs)
	pair.PeerName = Far
	if err := netlink.LinkAdd(pair); err != nil {
		return fmt.Errorf("create a veth pair: %w", err)
	}
	for _, name := range []string{"lo", Near, Far} {
		if err := bringUpQuietly(name); err != nil {
			return fmt.Errorf("bring up %s: %w", name, err)
		}
	}
	return errors.Join(awaitCarrier(Near), awaitCarrier(Far))
}

func bringUpQuietly(name string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	if link.Type() == "veth" {
		// With no link-local address, IPv6 solicits and announces nothing.
		const addrGenModeNone = 1
		if err := netlink.LinkSetIP6AddrGenMode(link, addrGenModeNone); err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}

// awaitCarrier waits until the kernel has noticed the carrier. Until then it
// discards frames and tells their sender that all went well.
func awaitCarrier(name string) error {
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return fmt.Errorf("wait for %s: %w", name, err)
		}
		if link.Attrs().OperState == netlink.OperUp {
			return nil
		}
	}
	return fmt.Errorf("%s did not come up", name)
}
