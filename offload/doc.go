// Package offload reaches RDMA traffic that bypasses the kernel, and so never
// shows on a netdev.
//
// [OpenSniffer] has the device copy a port's traffic to a queue of our own,
// through libibverbs. [HoldSnifferFlag] has older drivers copy it to the
// netdev. Either way every frame crosses PCIe once more, whatever is filtered
// out later, which can slow the traffic that is being watched.
package offload
