// Package afpacket captures with a Linux packet socket and a TPACKET_V3 ring.
// It needs no BPF beyond the classic kind, and nothing newer than Linux 3.10.
//
// The source yields every frame whole, whatever its protocol, and leaves
// filtering to its caller.
package afpacket

// DefaultBufferSize is the size of the ring if Options give none.
const DefaultBufferSize = 64 << 20

// Options say what to capture.
type Options struct {
	// Index is the interface's index in the calling thread's network namespace.
	Index int
	// Name is what the interface is called in messages and in the capture.
	Name string
	// BufferSize is the size of the ring in bytes. It is raised to 1 MiB.
	BufferSize int64
	// ReceivedOnly leaves out the frames that the kernel sends.
	ReceivedOnly bool
}
