//go:build linux

package main

import (
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/roce"
)

// scenario is one recording. testdata/softroce/README.md describes each.
type scenario struct {
	name     string
	workload lab.Workload
	// fault, if any, begins at the workload's pause, or else before its first message.
	fault func(lab.Fabric) error
	// reorder, if not 0, lets one request in so many overtake the others.
	reorder   int
	bothViews bool
	// failure is the status with which the requester must fail, if it must.
	failure string
}

const reorderDelay = 50 * time.Millisecond

var scenarios = []scenario{
	{
		name: "15-lost-acks", bothViews: true,
		workload: lab.Workload{Verb: lab.Write, Messages: 12, Size: 256, FirstPSN: 1000},
		fault:    func(f lab.Fabric) error { return f.DropOpcode(lab.B, roce.OpAck, 3, 9) },
	},
	{
		name: "16-lost-read-responses", bothViews: true,
		workload: lab.Workload{Verb: lab.Read, Messages: 8, Size: 1024, MTU: roce.MTU256, FirstPSN: 2000},
		fault: func(f lab.Fabric) error {
			if err := f.DropOpcode(lab.B, roce.OpReadResponseMiddle, 2); err != nil {
				return err
			}
			return f.DropOpcode(lab.B, roce.OpReadResponseLast, 6)
		},
	},
	{
		name: "17-reordering", bothViews: true, reorder: 30,
		workload: lab.Workload{Messages: 20, Size: 700, Depth: 4, MTU: roce.MTU256, FirstPSN: 3000},
	},
	{
		name: "18-mtu-black-hole", bothViews: true, failure: "transport retry counter exceeded",
		workload: lab.Workload{Verb: lab.Write, Messages: 3, Size: 2200, MTU: roce.MTU2048, FirstPSN: 4000, Timeout: 16},
		fault:    func(f lab.Fabric) error { return f.DropLarger(lab.A, 1500) },
	},
	{
		name:     "19-many-qps",
		workload: lab.Workload{QPs: 24, Messages: 6, Size: 300, Depth: 2, MTU: roce.MTU256, FirstPSN: 5000, Timeout: 20},
	},
	{
		name: "20-many-qps-loss", bothViews: true,
		workload: lab.Workload{QPs: 24, Messages: 6, Size: 300, Depth: 2, MTU: roce.MTU256, FirstPSN: 6000, PSNStep: 1000, Timeout: 20},
		fault:    func(f lab.Fabric) error { return f.Drop(lab.A, 20, 75, 130, 201, 260) },
	},
	{
		name: "21-answers-black-hole", bothViews: true, failure: "transport retry counter exceeded",
		workload: lab.Workload{Messages: 8, Size: 256, PauseAt: 4, FirstPSN: 7000, Timeout: 17, Retries: 4},
		fault:    func(f lab.Fabric) error { return f.Drop(lab.B) },
	},
	{
		name: "22-read-bad-key", failure: "remote access error",
		workload: lab.Workload{Verb: lab.Read, Messages: 4, Size: 256, FirstPSN: 8000, BadKey: true},
	},
	{
		name: "23-no-receives", failure: "RNR retry counter exceeded",
		workload: lab.Workload{Messages: 3, Size: 600, Depth: 3, MTU: roce.MTU256, FirstPSN: 9000, Receives: -1, RNRRetries: 3},
	},
}
