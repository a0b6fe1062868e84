package journal

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
)

// wholeLister lists in one part, and has no budget.
type wholeLister func() ([]packet.QP, error)

func (wholeLister) Rest() time.Duration                          { return 0 }
func (wholeLister) Some([]uint32) []packet.QP                    { return nil }
func (l wholeLister) All(func([]packet.QP)) ([]packet.QP, error) { return l() }

func TestWithoutProbesDevicesAreListedInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listings := map[string]*atomic.Int32{"old": {}, "slow": {}}
		j := start(func(device string) lister {
			return wholeLister(func() ([]packet.QP, error) {
				if listings[device].Add(1); device == "old" {
					return nil, errors.ErrUnsupported
				}
				time.Sleep(time.Second)
				return []packet.QP{{Device: device, Port: 1, LQPN: 17}}, nil
			})
		})
		var host, twin qp.Host
		s, other := j.subscribe(&host, []string{"old", "slow"}), j.subscribe(&twin, []string{"slow"})
		if len(host.Alive()) != 0 {
			t.Error("it waited for the listing")
		}
		<-s.Listed()
		if len(host.Changes()) != 1 || len(twin.Changes()) != 1 || s.Err("old") == nil || s.Err("slow") != nil {
			t.Errorf("the hosts have %v and %v", host.Alive(), twin.Alive())
		}
		time.Sleep(19*time.Second + time.Millisecond)
		j.unsubscribe(other)
		if !j.unsubscribe(s) {
			t.Error("it outlives its followers")
		}
		time.Sleep(time.Minute)
		if old, slow := listings["old"].Load(), listings["slow"].Load(); old != 1 || slow != 11 {
			t.Errorf("the listings are %d and %d", old, slow)
		}
	})
}
