package incident

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func TestOwnersOutliveTheirQPsWithinABound(t *testing.T) {
	o, now := NewOwners(), time.Unix(1_700_000_000, 0)
	lasting := packet.QP{LQPN: 1, RQPN: 2, Owner: packet.Owner{PID: 7}}
	o.Update([]packet.QP{{LQPN: 1, Owner: lasting.Owner}}, now)
	for i := range uint32(3 * maxGone) {
		now = now.Add(time.Second)
		o.Update([]packet.QP{lasting, {LQPN: 100 + i}}, now)
	}
	if len(o.entries) > maxGone+2 {
		t.Errorf("%d entries", len(o.entries))
	}
	qps := o.Since(now.Add(-time.Minute))
	if len(qps) != 72 || qps[70].PID != 7 || qps[0].LQPN != 100+3*maxGone-71 {
		t.Errorf("got %d QPs: %+v", len(qps), qps)
	}
}

func TestQPOfAnUnchangedTableIsKnownUntilItGoes(t *testing.T) {
	o, start := NewOwners(), time.Unix(1_700_000_000, 0)
	o.Update([]packet.QP{{LQPN: 1}}, start)
	if len(o.Since(start.Add(time.Hour))) != 1 {
		t.Error("forgotten while it lives")
	}
	o.Update(nil, start.Add(2*time.Hour))
	if len(o.Since(start.Add(2*time.Hour-time.Minute))) != 1 || len(o.Since(start.Add(3*time.Hour))) != 0 {
		t.Error("its end is not dated at the table that lacks it")
	}
}
