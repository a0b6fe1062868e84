package packet

import (
	"context"
	"time"
)

// MaxWait is the longest that a Source's Read waits for frames.
const MaxWait = 50 * time.Millisecond

// Source yields frames. Read and Close belong to one goroutine; the other
// methods may be called from any.
type Source interface {
	// Interfaces lists where frames come from. The list never changes.
	Interfaces() []Interface
	// Read replaces the batch's contents, and takes back the last batch's
	// memory. The batch is empty if nothing came within MaxWait. The error is
	// io.EOF once the source has stopped and has handed over all its frames.
	Read(batch *Batch) error
	// Stop takes no further frames in. Those already taken can still be read.
	Stop() error
	// Stats returns the counts so far, one entry for each interface.
	Stats() ([]Stats, error)
	// Close stops the source and releases all that it holds.
	Close() error
}

// Awaiter is a Source whose reader can sleep through a silence, which a loop of empty Reads cannot.
type Awaiter interface {
	// Await is called between two Reads, on their goroutine. It returns when the source may
	// have a frame or a gap, when it has stopped, or when ctx ends.
	Await(ctx context.Context)
}

// LinkType is a LINKTYPE number of the pcap and pcapng formats.
type LinkType uint16

// The link types that live sources produce.
const (
	LinkEthernet LinkType = 1
	LinkERF      LinkType = 197
)

// The link types that only files have.
const (
	LinkRaw        LinkType = 101
	LinkCooked     LinkType = 113
	LinkIPv4       LinkType = 228
	LinkIPv6       LinkType = 229
	LinkInfiniBand LinkType = 247 // Frames start at the local route header.
	LinkCooked2    LinkType = 276
)

// Interface describes a place where frames are captured.
type Interface struct {
	// Name is a netdev, such as "eth2", or an RDMA port, such as "mlx5_0:1".
	Name string
	// Source names the mechanism, such as "tc".
	Source string
	// Link is the format of the frames.
	Link LinkType
	// Notes are what a reader of the capture should know about its limits.
	Notes []string
}

// IsSniffer reports whether the Source of an Interface is one for which the NIC makes copies of the port's frames.
func IsSniffer(source string) bool {
	return source == "verbs" || source == "sniffer-flag" || source == "ibdump"
}

// Stats counts the frames of one interface.
type Stats struct {
	// Seen counts the frames of any kind that reached the filter.
	Seen uint64
	// RoCE counts the RoCE and InfiniBand frames among them.
	RoCE uint64
	// Pauses counts the pause frames among them that any filter selected.
	Pauses uint64
	// Missed counts the frames lost before the filter saw them.
	Missed Count
	// Matched counts the frames that each filter selected.
	Matched [MaxFilters]uint64
	// Dropped counts those of Matched for which there was no room.
	Dropped [MaxFilters]uint64
	// ContextDropped counts the CM messages that matched no filter and for
	// which there was no room.
	ContextDropped uint64
}
