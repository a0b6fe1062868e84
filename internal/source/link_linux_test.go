package source

import (
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestLinkFallsOnceForEachOutage(t *testing.T) {
	testenv.Root(t)
	network, err := netlab.New(netlab.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer network.Close()
	done := make(chan struct{})
	defer close(done)
	var events <-chan LinkEvent
	var said bytes.Buffer
	ip := exec.Command(testenv.Program(t, "ip"), "-batch", "-")
	ip.Stderr, ip.Stdin = &said, strings.NewReader(`link add new type veth peer name other
link set new mtu 1400
link set other up
link set new up
link set new down
link set new mtu 1300
link del new
`)
	if err := network.Do(func() error { events = WatchLinks(done); return ip.Run() }); err != nil {
		t.Fatal(err, said.String())
	}
	var fell []LinkState
	for !slices.Contains(fell, LinkRemoved) {
		select {
		case e := <-events:
			if e.Name == "new" && e.Fell {
				fell = append(fell, e.State)
			}
		case <-time.After(10 * time.Second):
			t.Fatalf("no removal came after %v", fell)
		}
	}
	if want := []LinkState{LinkDown, LinkRemoved}; !slices.Equal(fell, want) {
		t.Errorf("it fell to %v, not to %v", fell, want)
	}
}
