package daemon

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/roce"
)

// rareQP gets every third of the numbered frames, and mainQP the others.
const rareQP = 0x200

// numbered returns frames that carry their numbers as PSNs. They go to several hosts, so that workers share them.
func numbered(first, count int) (frames [][]byte) {
	for _, n := range series(first, count) {
		qpn := uint32(mainQP)
		if n%3 == 0 {
			qpn = rareQP
		}
		b := roce.Builder{Src: requester, Dst: responder, Opcode: roce.OpSendOnly, QPN: qpn, PSN: uint32(n)}
		b.Dst[len(b.Dst)-1] += byte(n % 4)
		frames = append(frames, b.Append(nil))
	}
	return frames
}

// interval is in Unix nanoseconds.
type interval struct{ from, to int64 }

// traffic is a port with a sender of numbered frames.
type traffic interface {
	Do(func() error) error
	// send sends a few frames, and overrun more than the source's buffer holds.
	send()
	overrun(*daemon)
	// recreate takes the port away and brings it back.
	recreate(*daemon)
	// sent returns when each frame so far was on the wire, by the sender's account.
	sent() []interval
}

// vethTraffic goes to the interface "port".
type vethTraffic struct {
	wire
	random *rand.Rand
	times  []interval
}

func newVethTraffic(t *testing.T, random *rand.Rand) *vethTraffic {
	t.Helper()
	net, err := netlab.New(netlab.Options{})
	must(t, err)
	t.Cleanup(func() { _ = net.Close() })
	v := &vethTraffic{wire: wire{net, t}, random: random}
	v.create()
	return v
}

func (v *vethTraffic) create() {
	v.ip("link add port type veth peer name feed\nlink set port addrgenmode none\nlink set feed addrgenmode none\nlink set port up\nlink set feed up\n")
	v.awaitCarrier("feed")
}

func (v *vethTraffic) sendMany(count int) {
	const burst = 100
	sender, err := v.Sender("feed")
	must(v.t, err)
	for ; count > 0; count -= burst {
		frames := numbered(len(v.times), min(count, burst))
		from := time.Now()
		must(v.t, sender.Send(frames...))
		for to := time.Now(); len(frames) > 0; frames = frames[1:] {
			v.times = append(v.times, interval{from.UnixNano(), to.UnixNano()})
		}
	}
	must(v.t, sender.Close())
}

func (v *vethTraffic) send() { v.sendMany(50 + v.random.IntN(200)) }

func (v *vethTraffic) overrun(d *daemon) {
	d.Freeze()
	v.sendMany(30000 + v.random.IntN(3000))
	d.Thaw()
}

func (v *vethTraffic) recreate(d *daemon) {
	attached := d.attachments()
	d.Freeze() // so that some frames are certain to pass unseen
	v.ip("link del port\n")
	v.create()
	v.send()
	d.Thaw()
	v.send()
	d.await("the new interface", func() bool { return d.attachments() > attached })
}

func (v *vethTraffic) sent() []interval { return v.times }

// verbsTraffic comes from the stand-in, in bursts with a link flap between them. Many overrun the queue, and some end
// in a reset of the device. The feed runs inside the daemon, so it stands still when that does.
type verbsTraffic struct{ connectX }

func newVerbsTraffic(t *testing.T, random *rand.Rand) verbsTraffic {
	t.Helper()
	feed, total := standin.Feed{Hold: true}, 0
	for burst := range 200 {
		total += 100 + random.IntN(200)
		feed.Events = append(feed.Events, standin.Event{After: total, Kind: standin.LinkFlap})
		if burst%10 == 3 {
			feed.Events[burst].Kind = standin.DeviceReset
		}
	}
	feed.Frames = numbered(0, total)
	device := standin.ConnectX5(0)
	device.Ports[0].Feed, device.MaxReceives = feed, 128 // so that a burst can overrun the queue
	machine := standin.ForTest(t, standin.Host{Devices: []standin.Device{device}})
	must(t, machine.Do(func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}) }))
	return verbsTraffic{connectX{machine, t}}
}

func (v verbsTraffic) feedUntil(what string, done func(before, now standin.Progress) bool) {
	before := v.progress()
	must(v.t, v.Release())
	proc.Eventually(v.t, what, func() bool { return done(before, v.progress()) })
	must(v.t, v.Hold())
}

func (v verbsTraffic) send() {
	v.feedUntil("frames", func(before, now standin.Progress) bool { return now.Delivered > before.Delivered })
}

func (v verbsTraffic) overrun(*daemon) {
	v.feedUntil("an overrun", func(before, now standin.Progress) bool { return now.Lost > before.Lost })
}

func (v verbsTraffic) recreate(*daemon) {
	v.feedUntil("a new flow", func(_, now standin.Progress) bool { return now.Flows > 1 })
}

func (v verbsTraffic) sent() (times []interval) {
	for _, at := range v.progress().Times {
		times = append(times, interval{at, at})
	}
	return times
}
