// Package mpi decodes the point-to-point messages that Open MPI sends over TCP,
// and through UCX on reliable connections. The format is unpublished, so whatever does not
// fit it is counted as undecoded, and never guessed at.
package mpi

import "github.com/rocecap/rocecap/internal/flow"

// CheckedOn names the software whose traffic the decoder was checked against.
const CheckedOn = "Open MPI 4.1.4 and 5.0.11, over TCP and with UCX 1.13.1 and 1.22.0 (rc_verbs)"

// The transports of a Route.
const overTCP, overRDMA = "tcp", "rdma"

// Summary is what a capture shows of MPI. Counts cover all of it; lists are bounded.
type Summary struct {
	CheckedOn string `json:"checked_on"`
	Counts
	// Assumed is set if messages over UCX were read as Open MPI's, though nothing shows that the library is that.
	Assumed bool `json:"library_assumed"`
	// Pairs is the rank-to-rank table, most bytes first.
	Pairs []Pair `json:"pairs"`
	// First are the first messages of the capture.
	First     []Message   `json:"first_messages"`
	Undecoded []Undecoded `json:"undecoded"`
	Notes     []string    `json:"notes"`
}

// Counts are the totals of some messages.
type Counts struct {
	Messages uint64 `json:"messages"`
	// Bytes is the size that the messages declare.
	Bytes uint64 `json:"bytes"`
	// Eager, Fragmented and Rendezvous divide Messages by protocol.
	Eager      uint64 `json:"eager"`
	Fragmented uint64 `json:"fragmented"`
	Rendezvous uint64 `json:"rendezvous"`
	// Control counts the library's own sends, such as wire-up, credits and acknowledgements.
	Control uint64 `json:"control"`
}

// Route says who sent to whom. Ranks are those within the communicator.
type Route struct {
	// Communicator is Open MPI's context id: 0 is MPI_COMM_WORLD.
	Communicator uint32 `json:"communicator"`
	From         Rank   `json:"from"`
	// To is not on the wire. ToBy says what shows it.
	To   Rank      `json:"to"`
	ToBy string    `json:"to_by,omitzero"`
	Src  flow.Addr `json:"src"`
	Dst  flow.Addr `json:"dst"`
	// Transport is "tcp" or "rdma".
	Transport string `json:"transport"`
	// Until the receiver's rank has been looked for, qpn is its QP, and ends are the sender and the receiver.
	qpn  uint32
	ends [2]process
}

// Pair is a row of the rank-to-rank table.
type Pair struct {
	Route
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	// Undecoded marks a row without messages. Its ranks are the launcher's, and its Bytes are the payload on the wire.
	Undecoded bool `json:"undecoded,omitzero"`
}

// Message is one MPI send.
type Message struct {
	Frame uint64 `json:"frame"`
	Route
	// Tag is negative in the messages that make up collective operations.
	Tag   int32  `json:"tag"`
	Bytes uint64 `json:"bytes"`
	// Protocol is "eager", "fragmented" or "rendezvous".
	Protocol string `json:"protocol"`
	// Synchronous marks an eager MPI_Ssend. A rendezvous does not tell.
	Synchronous bool `json:"synchronous,omitempty"`
}

// Undecoded counts the operations that were not decoded for one reason.
type Undecoded struct {
	Reason     string `json:"reason"`
	Count      uint64 `json:"count"`
	FirstFrame uint64 `json:"first_frame"`
}
