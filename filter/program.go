package filter

import (
	"net/netip"

	"github.com/rocecap/rocecap/roce"
)

// Limits on what the kernel is asked to hold.
const (
	// MaxQPNs is the most QPN entries in one filter. A range is one entry.
	MaxQPNs = 65536
	// MaxGIDs is the most GIDs and GID prefixes in one filter.
	MaxGIDs = 4096
	// MaxTests is the most tests, and the most steps, in one Program.
	MaxTests = 256
)

// Field names the part of a RoCE frame that a Test looks at.
type Field uint8

// The fields. Later versions may add more.
const (
	FieldQPN          Field = iota // the BTH's destination QPN
	FieldOpcode                    // the BTH's opcode
	FieldSyndrome                  // the AETH's syndrome; no value without a whole AETH
	FieldTrafficClass              // the whole byte, DSCP and ECN
	FieldVersion                   // 1 or 2
	FieldVLAN                      // the 12-bit id of either tag; no value when untagged
	FieldPKey                      // all 16 bits
	FieldCM                        // 1 for a connection management message, else 0
	FieldSrcGID                    // the source GID
	FieldDstGID                    // the destination GID
	FieldGID                       // either GID
	FieldFlow                      // the QPNs and GIDs together, for lqpn, pid and comm
	FieldPSN                       // the BTH's PSN
	FieldSrcLID                    // the source LID; no value but on InfiniBand
	FieldDstLID                    // the destination LID
	FieldLID                       // either LID
	FieldPause                     // no value in any RoCE frame: see Program.Pauses
	fieldCount
)

// Range is the values from First to Last, both included.
type Range struct{ First, Last uint32 }

// Test holds for a frame when a value of its Field is in one of the Ranges or,
// for the GID fields, one of the Prefixes. With FieldFlow it holds for a frame
// of one of the Flows.
type Test struct {
	Field Field
	// Ranges are sorted and disjoint.
	Ranges []Range
	// Prefixes are masked, sorted and disjoint. They are always of 128-bit
	// addresses, with IPv4 under ::ffff:0:0/96.
	Prefixes []netip.Prefix
	words    []wordPrefix // Prefixes, in the form that Match compares
	// Flows are sorted and distinct.
	Flows []Flow
	// Locals are the lists of GIDs that Flows refer to, each sorted.
	Locals [][]roce.GID

	// owners is what Flows were resolved from, and index is Flows in the form that Match searches.
	owners owners
	index  flowIndex
	// followed takes the place of Flows in a Follower.
	followed *followed
}

// Branch is what follows from one outcome of a Step.
type Branch struct {
	// Next is the index of a later step, or len(Steps) to end.
	Next int
	// Grant has a bit for each filter that is now known to match.
	Grant uint32
}

// Step takes Yes if the test with the index Test holds, and otherwise No.
type Step struct {
	Test    int
	Yes, No Branch
}

// Program is a set of filters as a branching program without loops. To run it
// on a RoCE frame, start at step 0 with Always as the result, and OR in the
// Grant of each branch taken. Bit i of the result says that filter i matches.
type Program struct {
	Tests []Test
	Steps []Step
	// Always has the bits of the empty filters.
	Always uint32
	// Pauses has the bits of the filters that select pause frames, for which no steps are run.
	Pauses uint32
}
