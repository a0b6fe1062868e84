package lab

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

const (
	// With these, a QP that gets no answer fails after about a second.
	shortTimeout = 16
	fewRetries   = 3

	invalidRequest = "remote invalid request error"
)

// Causes has each cause of trouble that Soft-RoCE can produce. testdata/softroce/README.md describes them, and those that it cannot.
// No two share a PSN, so that they can follow each other under one daemon.
var Causes = []Scenario{
	{
		Name: "healthy",
		Workload: Workload{
			Verb: Write, QPs: 3, Messages: 12, Size: 600, Depth: 4, MTU: roce.MTU256, FirstPSN: 100_000, PSNStep: 1000, SkippedQPNs: 100, Timeout: 20,
		},
	},
	{
		Name:     "latency",
		Workload: Workload{Verb: Write, Messages: 220, PauseAt: 150, Size: 16, Rest: 20 * time.Millisecond, FirstPSN: 200_000, Timeout: 20},
		Fault: func(f Fabric, t *Traffic) error {
			if err := f.Delay(B, 100*time.Millisecond); err != nil {
				return err
			}
			if _, err := t.RunTo(180); err != nil {
				return err
			}
			return f.Heal()
		},
	},
	{
		Name: "psn-ahead", Failure: RetriesExceeded,
		Workload: Workload{Size: 200, FirstPSN: 300_000, PSNError: 100, Timeout: shortTimeout, Retries: fewRetries},
	},
	{
		// The responder's PSN lies before the wrap.
		Name: "psn-behind", Failure: RetriesExceeded,
		Workload: Workload{
			Verb: Write, Size: 600, Depth: 2, MTU: roce.MTU256, IPv6: true, FirstPSN: 40, PSNError: -100, Timeout: shortTimeout, Retries: fewRetries,
		},
	},
	{
		// Soft-RoCE takes such a READ for a repeat that it no longer remembers, and does not answer.
		Name: "psn-ahead-read", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{Verb: Read, Size: 2000, FirstPSN: 400_000, PSNError: 5000, Timeout: shortTimeout, Retries: fewRetries},
	},
	{
		Name: "mtu-send-larger", Failure: invalidRequest, NeedsJournal: true,
		Workload: Workload{Size: 3000, MTU: roce.MTU2048, ResponderMTU: roce.MTU1024, FirstPSN: 500_000},
	},
	{
		Name: "mtu-write-smaller", Failure: invalidRequest, NeedsJournal: true,
		Workload: Workload{Verb: Write, Size: 1500, MTU: roce.MTU512, ResponderMTU: roce.MTU4096, IPv6: true, FirstPSN: 600_000},
	},
	{
		Name: "mtu-read-larger", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{Verb: Read, Size: 2048, MTU: roce.MTU1024, ResponderMTU: roce.MTU256, FirstPSN: 700_000, Timeout: shortTimeout, Retries: fewRetries},
	},
	{
		// Soft-RoCE accepts responses that are too large, and each NAK brings its PSN back in step.
		Name:     "mtu-read-smaller",
		Workload: Workload{Verb: Read, Messages: 5, Size: 2048, MTU: roce.MTU256, ResponderMTU: roce.MTU1024, IPv6: true, FirstPSN: 800_000},
	},
	{
		Name: "gid-mismatch", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{OtherSource: true, FirstPSN: 900_000, Timeout: shortTimeout, Retries: fewRetries},
	},
	{
		Name: "gid-mismatch-ipv6", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{Verb: Read, OtherSource: true, IPv6: true, FirstPSN: 1_000_000, Timeout: shortTimeout, Retries: fewRetries},
	},
	{
		Name: "icrc-requests", Failure: RetriesExceeded,
		Workload: Workload{Verb: Write, Size: 300, PauseAt: 5, FirstPSN: 1_100_000, Timeout: shortTimeout, Retries: fewRetries},
		Fault:    func(f Fabric, _ *Traffic) error { return f.RewriteID(A) },
	},
	{
		Name: "icrc-answers", Failure: RetriesExceeded,
		Workload: Workload{Size: 100, PauseAt: 5, IPv6: true, FirstPSN: 1_200_000, Timeout: shortTimeout, Retries: fewRetries},
		Fault:    func(f Fabric, _ *Traffic) error { return f.Corrupt(B) },
	},
	{
		Name: "one-path", Failure: RetriesExceeded,
		Workload: Workload{
			Verb: Write, QPs: 4, Messages: 24, Size: 200, Rest: 60 * time.Millisecond, FirstPSN: 1_300_000, PSNStep: 1000, Timeout: shortTimeout, Retries: fewRetries,
		},
		Fault: func(f Fabric, t *Traffic) error { return f.DropPath(A, t.Connections[2]) },
	},
	{
		Name: "one-path-back", Failure: RetriesExceeded,
		Workload: Workload{
			Verb: Read, QPs: 3, Messages: 28, PauseAt: 4, Size: 200, Rest: 60 * time.Millisecond, IPv6: true, FirstPSN: 1_400_000, PSNStep: 1000,
			Timeout: shortTimeout, Retries: fewRetries,
		},
		Fault: func(f Fabric, t *Traffic) error { return f.DropPath(B, t.Connections[0]) },
	},
	{
		Name: "peer-in-init", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{Verb: Write, StaysInInit: true, FirstPSN: 1_500_000, Timeout: shortTimeout, Retries: fewRetries},
	},
	{
		Name: "peer-killed", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{Size: 2500, PauseAt: 4, IPv6: true, FirstPSN: 1_600_000, Timeout: shortTimeout, Retries: fewRetries},
		Fault:    func(_ Fabric, t *Traffic) error { return t.KillResponder() },
	},
	{
		Name: "peer-in-error", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{Verb: FetchAdd, Size: 8, PauseAt: 4, FirstPSN: 1_700_000, Timeout: shortTimeout, Retries: fewRetries},
		Fault:    func(_ Fabric, t *Traffic) error { return t.BreakResponder() },
	},
	{
		Name: "no-receive", Failure: RNRRetriesExceeded, Linger: 1200 * time.Millisecond,
		Workload: Workload{Size: 64, Receives: 4, RNRRetries: 3, IPv6: true, FirstPSN: 1_800_000},
	},
	{
		// Only the last frame of such a WRITE takes a receive.
		Name: "no-receive-write", Failure: RNRRetriesExceeded, Linger: 1200 * time.Millisecond,
		Workload: Workload{Verb: WriteWithImmediate, Size: 700, MTU: roce.MTU256, Receives: 2, RNRRetries: 3, FirstPSN: 1_900_000},
	},
	{
		Name: "never-resent", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{Verb: Write, Size: 2000, PauseAt: 6, FirstPSN: 2_000_000, Retries: -1},
		Fault:    func(f Fabric, _ *Traffic) error { return f.Drop(A) },
	},
	{
		// Soft-RoCE fails at once if the netdev refuses a frame, which depends on how soon the kernel acts on the lost carrier.
		Name: "link-down-here", Failure: AnyFailure, NeedsJournal: true,
		Workload: Workload{Verb: Write, PauseAt: 5, FirstPSN: 2_100_000, Timeout: shortTimeout, Retries: fewRetries},
		Fault:    func(f Fabric, _ *Traffic) error { return f.Unplug(A) },
	},
	{
		Name: "link-down-there", Failure: RetriesExceeded, NeedsJournal: true,
		Workload: Workload{Verb: Read, PauseAt: 5, FirstPSN: 2_200_000, Timeout: shortTimeout, Retries: fewRetries},
		Fault:    func(f Fabric, _ *Traffic) error { return f.Unplug(B) },
	},
	{
		// The retries run out before the first answer is back.
		Name: "short-timeout-fatal", Failure: RetriesExceeded, Linger: 800 * time.Millisecond,
		Workload: Workload{Verb: Write, Size: 100, IPv6: true, FirstPSN: 2_300_000, Timeout: 14, Retries: fewRetries},
		Fault:    func(f Fabric, _ *Traffic) error { return f.Delay(A, 600*time.Millisecond) },
	},
	{
		Name: "short-timeout", Linger: 200 * time.Millisecond,
		Workload: Workload{Messages: 8, Size: 100, FirstPSN: 2_400_000, Timeout: 14, Retries: 7},
		Fault:    func(f Fabric, _ *Traffic) error { return f.Delay(B, 110*time.Millisecond) },
	},
	{
		Name:     "reordering",
		Workload: Workload{Verb: Write, Messages: 4, Size: 1200, MTU: roce.MTU256, IPv6: true, FirstPSN: 2_500_000, Timeout: 20},
		Fault:    func(f Fabric, _ *Traffic) error { return f.Reorder(B, 50*time.Millisecond, 13) },
	},
}
