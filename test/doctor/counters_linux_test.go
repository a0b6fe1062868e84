package doctor

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
)

func TestWhatTheCountersCanShow(t *testing.T) {
	for name, test := range map[string]struct {
		counters      map[string]uint64
		hidden, words string
	}{
		"mlx5 in Linux 6.1": {standin.OldMLX5Counters(), "", "can show: retry exceeded, RNR retry exceeded, remote access error"},
		"mlx4":              {standin.MLX4Counters(), "", "local error, responder error\n"},
		"rxe": {
			map[string]uint64{"hw_counters/retry_exceeded_err": 0, "hw_counters/retry_rnr_exceeded_err": 0},
			"remote-access invalid-request remote-operation local-error responder-error", "cannot show: remote access error",
		},
		"errors without flushes": {
			map[string]uint64{"hw_counters/req_cqe_error": 0, "hw_counters/res_opcode_err": 0},
			"retry-exceeded rnr-retry-exceeded remote-access invalid-request remote-operation local-error", "cannot show: retry exceeded",
		},
	} {
		h := boot(t, standin.Host{Devices: connectX5(func(d *standin.Device) { d.Ports[0].Counters = test.counters })}, false)
		var report struct {
			Targets []struct {
				Counters struct {
					Can    []string `json:"can_show"`
					Cannot []string `json:"cannot_show"`
				}
			}
		}
		must(t, json.Unmarshal([]byte(h.rocecap("doctor", "--json").stdout), &report))
		if c := report.Targets[0].Counters; strings.Join(c.Cannot, " ") != test.hidden || len(c.Can)+len(c.Cannot) != 7 {
			t.Errorf("%s: %+v", name, c)
		}
		if said := h.rocecap("doctor").stdout; !strings.Contains(said, test.words) {
			t.Errorf("%s: %s", name, said)
		}
	}
}
