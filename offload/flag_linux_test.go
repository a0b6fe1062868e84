package offload

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestFlagLastHolderRestores(t *testing.T) {
	for _, was := range []uint32{0, fakeSniffer} {
		h := newFlagHost(t)
		h.change(func(n *fakeNetdev) { n.Flags |= was })
		first := h.hold(nil)
		h.change(func(n *fakeNetdev) { n.Name = "renamed"; n.Flags |= 2 })
		second := h.hold(nil)
		h.must(first.Close())
		h.must(first.Close())
		h.wantFlags(fakeOtherFlags | 2 | fakeSniffer)
		h.must(second.Close())
		h.wantFlags(fakeOtherFlags | 2 | was)
		h.wantNoRecords()
		if gaps := append(first.Gaps(), second.Gaps()...); len(gaps) > 0 {
			t.Errorf("gaps with no outage: %v", gaps)
		}
	}
}

func TestFlagHoldersRace(t *testing.T) {
	h := newFlagHost(t)
	var group sync.WaitGroup
	for range 6 {
		group.Go(func() {
			for range 25 {
				f, err := holdFakeFlag(h.store, nil)
				if err != nil {
					t.Error(err)
					return
				}
				_, restoreErr := h.store.restoreAll()
				flags, err := h.driver.flags()
				if err = errors.Join(err, restoreErr, f.Close()); err != nil || flags&fakeSniffer == 0 {
					t.Errorf("flags %04b while held: %v", flags, err)
				}
			}
		})
	}
	group.Wait()
	h.wantFlags(fakeOtherFlags)
	h.wantNoRecords()
}

func (h flagHost) await(lines <-chan string, want string) {
	h.Helper()
	select {
	case line := <-lines:
		if !strings.Contains(line, want) {
			h.Fatalf("told %q, want %q", line, want)
		}
	case <-time.After(20 * time.Second):
		h.Fatalf("never told %q", want)
	}
}

func TestFlagFollowsTheLink(t *testing.T) {
	h := newFlagHost(t)
	lines := make(chan string, 16)
	h.change(func(n *fakeNetdev) { n.Down = true })
	f := h.hold(func(line string) { lines <- line })
	for range 2 {
		down := time.Now().UnixNano()
		h.change(func(n *fakeNetdev) { n.Down = true })
		h.await(lines, "interface is down")
		up := time.Now().UnixNano()
		h.change(func(n *fakeNetdev) { n.Down = false })
		h.await(lines, "on again")
		h.wantFlags(fakeOtherFlags | fakeSniffer)
		if gaps := f.Gaps(); len(gaps) != 1 || gaps[0].From > down || gaps[0].To < up || gaps[0].Frames.Known {
			t.Fatalf("gaps %v do not cover %d to %d", gaps, down, up)
		}
	}
	h.must(os.Remove(string(h.driver)))
	h.await(lines, "no such device")
	end := time.Now().UnixNano()
	h.must(f.Close())
	if gaps := f.Gaps(); len(gaps) != 1 || gaps[0].To < end {
		t.Errorf("gaps %v do not reach the end, %d", gaps, end)
	}
	h.wantNoRecords()
}

func TestFlagOutageIsSeenByEveryHolder(t *testing.T) {
	h := newFlagHost(t)
	var keepers [2]*flagShare
	for i := range keepers {
		holder, err := h.store.share(7)
		h.must(err)
		_, err = holder.keep()
		h.must(err)
		keepers[i] = holder
	}
	h.change(func(n *fakeNetdev) { n.Flags &^= fakeSniffer })
	for _, want := range []bool{true, false} {
		for i, holder := range keepers {
			if lapsed, err := holder.keep(); err != nil || lapsed != want {
				t.Errorf("holder %d: lapsed is %t (%v), want %t", i, lapsed, err, want)
			}
		}
	}
	h.must(errors.Join(keepers[0].release(), keepers[1].release()))
}

func TestFlagRefusals(t *testing.T) {
	for want, spoil := range map[string]func(*fakeNetdev){
		"CAP_NET_ADMIN":    func(n *fakeNetdev) { n.Forbidden = true },
		"the verbs source": func(n *fakeNetdev) { n.NoSniffer = true },
	} {
		h := newFlagHost(t)
		h.change(spoil)
		if _, err := holdFakeFlag(h.store, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		h.wantRestored(h.store)
		h.wantFlags(fakeOtherFlags)
		h.wantNoRecords()
	}
	h := newFlagHost(t)
	h.must(os.MkdirAll(h.store.dir, 0o755))
	h.must(os.Chmod(h.store.dir, 0o777))
	if _, err := holdFakeFlag(h.store, nil); err == nil || !strings.Contains(err.Error(), "other users") {
		t.Errorf("with a folder that anyone can write: %v", err)
	}
}

// holdElsewhere holds the flag in another process, until kill.
func (h flagHost) holdElsewhere() (kill func()) {
	cmd := exec.Command(os.Args[0], "-test.run=^TestFlagAfterSIGKILL$")
	cmd.Env = append(os.Environ(), "FLAG_TEST_HOST="+h.root)
	_, err := cmd.StdinPipe()
	h.must(err)
	out, err := cmd.StdoutPipe()
	h.must(err)
	h.must(cmd.Start())
	kill = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	h.Cleanup(kill)
	if line, err := bufio.NewReader(out).ReadString('\n'); line != "held: <nil>\n" {
		h.Fatalf("the holder said %q (%v)", line, err)
	}
	return kill
}

func (h flagHost) wantRestored(store flagStore, want ...string) {
	h.Helper()
	if got, err := store.restoreAll(); err != nil || !slices.Equal(got, want) {
		h.Fatalf("restored %q (%v), want %q", got, err, want)
	}
}

func TestFlagAfterSIGKILL(t *testing.T) {
	if root := os.Getenv("FLAG_TEST_HOST"); root != "" {
		_, err := holdFakeFlag(fakeFlagStore(root), nil)
		fmt.Println("held:", err)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	for name, scenario := range map[string]func(h flagHost, kill func()){
		"the next start in that namespace restores": func(h flagHost, kill func()) {
			h.wantRestored(h.store)
			kill()
			other := h.store
			other.namespace = 11
			h.wantRestored(other)
			h.wantFlags(fakeOtherFlags | fakeSniffer)
			h.change(func(n *fakeNetdev) { n.Name = "renamed" })
			h.wantRestored(h.store, "renamed")
			h.wantFlags(fakeOtherFlags)
		},
		"a survivor restores": func(h flagHost, kill func()) {
			f := h.hold(nil)
			kill()
			h.wantRestored(h.store)
			h.must(f.Close())
			h.wantFlags(fakeOtherFlags)
		},
		"a successor restores": func(h flagHost, kill func()) {
			kill()
			h.must(h.hold(nil).Close())
			h.wantFlags(fakeOtherFlags)
		},
		"another adapter is left alone": func(h flagHost, kill func()) {
			kill()
			h.change(func(n *fakeNetdev) { n.Bus = "0000:81:00.0" })
			h.wantRestored(h.store)
			h.wantFlags(fakeOtherFlags | fakeSniffer)
		},
		"another boot is left alone": func(h flagHost, kill func()) {
			kill()
			h.store.boot = "later"
			h.wantRestored(h.store)
			h.wantFlags(fakeOtherFlags | fakeSniffer)
		},
		"a netdev that is gone is forgotten": func(h flagHost, kill func()) {
			kill()
			h.must(os.Remove(string(h.driver)))
			h.wantRestored(h.store)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFlagHost(t)
			scenario(h, h.holdElsewhere())
			h.wantNoRecords()
		})
	}
}

func TestFlagCallsOnVeth(t *testing.T) {
	testenv.Root(t)
	h := flagHost{T: t}
	lab, err := netlab.New(netlab.Options{})
	h.must(err)
	defer lab.Close()
	outside, err := hostFlagStore()
	h.must(err)
	var device flagDevice
	h.must(lab.Do(func() error {
		for _, name := range []string{netlab.Near, "lo"} {
			if has, err := HasSnifferFlag(name); has || err != nil {
				t.Errorf("%s has the flag: %t, %v", name, has, err)
			}
			if _, err := HoldSnifferFlag(name, nil); !errors.Is(err, errNoFlag) {
				t.Errorf("holding on %s: %v", name, err)
			}
		}
		for _, name := range []string{"", "nope", "near:1", strings.Repeat("x", 40)} {
			if _, err := HasSnifferFlag(name); !errors.Is(err, unix.ENODEV) {
				t.Errorf("%q: %v", name, err)
			}
		}
		if inside, err := hostFlagStore(); err != nil || inside.namespace == outside.namespace {
			t.Errorf("two namespaces share their records (%v)", err)
		}
		link, err := netlink.LinkByName(netlab.Near)
		if err != nil {
			return err
		}
		if device, err = openEthtool(uint32(link.Attrs().Index)); err != nil {
			return err
		}
		if up, err := device.up(); !up {
			t.Errorf("not up (%v)", err)
		}
		return errors.Join(netlink.LinkSetDown(link), netlink.LinkSetName(link, "renamed"))
	}))
	defer device.close()
	if name, err := device.name(); name != "renamed" {
		t.Errorf("name is %q (%v)", name, err)
	}
	if up, err := device.up(); up || err != nil {
		t.Errorf("up is %t (%v)", up, err)
	}
	if _, err := device.flags(); !errors.Is(err, unix.EOPNOTSUPP) {
		t.Errorf("private flags of a veth: %v", err)
	}
	// A veth has no private flags, but this command has the same layout.
	veth, _ := device.(*ethtoolDevice)
	for _, want := range []uint32{0, 1} {
		_, err := veth.value(unix.ETHTOOL_SGRO, want)
		h.must(err)
		if got, err := veth.value(unix.ETHTOOL_GGRO, 9); err != nil || got != want {
			t.Errorf("read back %d (%v), want %d", got, err, want)
		}
	}
}
