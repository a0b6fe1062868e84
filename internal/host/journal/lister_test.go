package journal

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
)

func TestWithoutProbesDevicesAreListedInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listings := map[string]int{}
		j := start(func(device string) ([]packet.QP, error) {
			if listings[device]++; device == "old" {
				return nil, errors.ErrUnsupported
			}
			time.Sleep(time.Second)
			return []packet.QP{{Device: device, Port: 1, LQPN: 17}}, nil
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
		if listings["old"] != 1 || listings["slow"] != 11 {
			t.Errorf("the listings are %v", listings)
		}
	})
}
