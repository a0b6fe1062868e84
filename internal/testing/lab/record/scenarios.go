//go:build linux

package main

import (
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/roce"
)

// recording is a scenario and its files. testdata/softroce/README.md describes each.
type recording struct {
	lab.Scenario
	// path lacks the ending.
	path      string
	bothViews bool
}

func recordings() (all []recording) {
	for _, s := range numbered {
		oneView := s.Name == "19-many-qps" || s.Name == "22-read-bad-key" || s.Name == "23-no-receives"
		all = append(all, recording{s, s.Name, !oneView})
	}
	for _, s := range lab.Causes {
		all = append(all, recording{s, "causes/" + s.Name, true})
	}
	return all
}

var numbered = []lab.Scenario{
	{
		Name:     "15-lost-acks",
		Workload: lab.Workload{Verb: lab.Write, Messages: 12, Size: 256, FirstPSN: 1000},
		Fault:    func(f lab.Fabric, _ *lab.Traffic) error { return f.DropOpcode(lab.B, roce.OpAck, 3, 9) },
	},
	{
		Name:     "16-lost-read-responses",
		Workload: lab.Workload{Verb: lab.Read, Messages: 8, Size: 1024, MTU: roce.MTU256, FirstPSN: 2000},
		Fault: func(f lab.Fabric, _ *lab.Traffic) error {
			if err := f.DropOpcode(lab.B, roce.OpReadResponseMiddle, 2); err != nil {
				return err
			}
			return f.DropOpcode(lab.B, roce.OpReadResponseLast, 6)
		},
	},
	{
		Name:     "17-reordering",
		Fault:    func(f lab.Fabric, _ *lab.Traffic) error { return f.Reorder(lab.B, 50*time.Millisecond, 30) },
		Workload: lab.Workload{Messages: 20, Size: 700, Depth: 4, MTU: roce.MTU256, FirstPSN: 3000},
	},
	{
		Name: "18-mtu-black-hole", Failure: lab.RetriesExceeded,
		Workload: lab.Workload{Verb: lab.Write, Messages: 3, Size: 2200, MTU: roce.MTU2048, FirstPSN: 4000, Timeout: 16},
		Fault:    func(f lab.Fabric, _ *lab.Traffic) error { return f.DropLarger(lab.A, 1500) },
	},
	{
		Name:     "19-many-qps",
		Workload: lab.Workload{QPs: 24, Messages: 6, Size: 300, Depth: 2, MTU: roce.MTU256, FirstPSN: 5000, Timeout: 20},
	},
	{
		Name:     "20-many-qps-loss",
		Workload: lab.Workload{QPs: 24, Messages: 6, Size: 300, Depth: 2, MTU: roce.MTU256, FirstPSN: 6000, PSNStep: 1000, Timeout: 20},
		Fault:    func(f lab.Fabric, _ *lab.Traffic) error { return f.Drop(lab.A, 20, 75, 130, 201, 260) },
	},
	{
		Name: "21-answers-black-hole", Failure: lab.RetriesExceeded,
		Workload: lab.Workload{Messages: 8, Size: 256, PauseAt: 4, FirstPSN: 7000, Timeout: 17, Retries: 4},
		Fault:    func(f lab.Fabric, _ *lab.Traffic) error { return f.Drop(lab.B) },
	},
	{
		Name: "22-read-bad-key", Failure: "remote access error",
		Workload: lab.Workload{Verb: lab.Read, Messages: 4, Size: 256, FirstPSN: 8000, BadKey: true},
	},
	{
		Name: "23-no-receives", Failure: lab.RNRRetriesExceeded,
		Workload: lab.Workload{Messages: 3, Size: 600, Depth: 3, MTU: roce.MTU256, FirstPSN: 9000, Receives: -1, RNRRetries: 3},
	},
}
