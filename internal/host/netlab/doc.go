// Package netlab makes a private network for the demo, tests and benchmarks: a
// Linux network namespace that holds one veth pair and carries no traffic but
// what is sent on purpose.
//
// The namespace has no name, so the kernel removes it with its last user, even
// after SIGKILL.
package netlab

// The two ends of the veth pair. A frame sent on one arrives on the other.
const (
	Near = "near"
	Far  = "far"
)

// Options shape the veth pair.
type Options struct {
	MTU    int // 0 means 1500
	Queues int // receive and transmit queues of each end; 0 means 1
}
