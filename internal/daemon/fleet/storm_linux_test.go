package fleet

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/natslab"
)

// storm has every host fail at once, and returns the server's count of messages, and the snapshots, for each host.
func storm(t *testing.T, size int, peersOf func(n, size int) []netip.Addr) (messages, snapshots float64) {
	server := natslab.Start(t, natslab.Options{})
	c := settings(server)
	client := dial(t, c)
	check(client.Setup(t.Context()))
	hosts := make([]*simulated, size)
	var all sync.WaitGroup
	for n := range hosts {
		hosts[n] = newHost(t, n, t.TempDir())
		hosts[n].after = 2 * time.Second
		hosts[n].join(c)
	}
	t.Cleanup(func() {
		for _, h := range hosts {
			all.Go(h.stop)
		}
		all.Wait()
	})
	eventually(t, "the hosts", func() bool { return len(must(client.Hosts(t.Context()))) == size })

	before := server.Messages()
	for n, h := range hosts {
		all.Go(func() { h.fail(peersOf(n, size)...) })
	}
	all.Wait()
	eventually(t, "the storm to pass", func() bool {
		for _, h := range hosts {
			h.Member.mu.Lock()
			busy := h.writing > 0 || h.outbox.pending() > 0
			for _, e := range h.outbox.Entries {
				busy = busy || e.asking(time.Now())
			}
			if h.Member.mu.Unlock(); busy {
				return false
			}
		}
		return true
	})
	for _, h := range hosts {
		h.settle(t)
		snapshots += float64(len(h.asked()))
		if s := h.Status(); len(h.asked()) > c.ObeyLimit || s.Sent > uint64(c.MaxPeers*(1+len(askAgain))) {
			t.Errorf("%s took %d snapshots and sent %d requests", s.Host, len(h.asked()), s.Sent)
		}
	}
	messages = float64(server.Messages() - before)

	incidents := must(client.Incidents(t.Context()))
	if len(incidents) != size {
		t.Errorf("%d hosts made %d incidents", size, len(incidents))
	}
	for _, in := range incidents {
		missing := slices.DeleteFunc(in.Missing(), func(why string) bool { return strings.Contains(why, "obey_limit") }) // on a slow machine
		if len(missing) > 0 || len(in.Parts) < 2 || len(in.Parts) > 1+c.MaxPeers {
			t.Errorf("%s has %d parts, and lacks: %q", in.ID, len(in.Parts), missing)
		}
	}
	t.Logf("%d hosts: %.0f messages and %.0f snapshots for others", size, messages, snapshots)
	return messages / float64(size), snapshots / float64(size)
}

func TestAFaultOnEveryHostCostsEachTheSame(t *testing.T) {
	for name, peersOf := range map[string]func(n, size int) []netip.Addr{
		"AllToAll": func(n, size int) (peers []netip.Addr) {
			for _, peer := range rand.New(rand.NewPCG(1, uint64(n))).Perm(size) {
				peers = append(peers, address(peer))
			}
			return peers
		},
		"OneServer": func(n, size int) (peers []netip.Addr) {
			for peer := 1; n == 0 && peer < size; peer++ {
				peers = append(peers, address(peer))
			}
			return append(peers, address(0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var few, many, snapshots float64
			t.Run("50", func(t *testing.T) { few, _ = storm(t, 50, peersOf) })
			t.Run("200", func(t *testing.T) { many, snapshots = storm(t, 200, peersOf) })
			// Were each host to hear of every other, its share would grow fourfold.
			if few == 0 || many > 3*few || snapshots > 8 {
				t.Errorf("each of 50 hosts costs %.0f messages, and each of 200 costs %.0f and %.1f snapshots", few, many, snapshots)
			}
		})
	}
}
