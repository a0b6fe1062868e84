package recorder

import (
	"sort"
	"unsafe"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/flow/offheap"
)

// plentyFlows may take the table's whole share of the memory. A table for more gets a sixteenth.
const plentyFlows = 1 << 18

// limitsFor returns the tracker's limits. Its details and handshakes come from the heap, so they are kept in proportion.
func limitsFor(flows int) flow.Limits {
	return flow.Limits{Flows: flows, Troubled: max(flows/16, 64), Handshakes: max(flows/16, 64), HugePages: true}
}

// slotsFor returns how many retentions go with that many flows: one for each ID, and some that routes share for their CM messages.
func slotsFor(flows int) int { return flows + 1 + flows/64 + 16 }

// flowsIn returns how many flows can be followed in that many bytes.
func flowsIn(bytes int) int {
	const size = int(unsafe.Sizeof(retention{}))
	return sort.Search(min(bytes/size, 1<<30), func(n int) bool { return limitsFor(n+1).Size()+slotsFor(n+1)*size > bytes })
}

// layout divides a recorder's memory.
type layout struct {
	flows, cells int
	// ring is in bytes.
	ring int
}

// The table's share of the memory, in sixteenths. Workers get more, since their flows are not as many each.
const historyTable, wholeTable, workerTable = 1, 4, 6

func tableFor(workers int) int {
	if workers > 1 {
		return workerTable
	}
	return wholeTable
}

func layoutOf(size, table int) layout {
	l := layout{flows: max(flowsIn(size/16), min(flowsIn(size/16*table), plentyFlows)), cells: size / 16 * 3 / int(unsafe.Sizeof(cell{}))}
	l.ring = (size - limitsFor(l.flows).Size() - carved[retention](slotsFor(l.flows)) - carved[cell](l.cells)) &^ 7
	return l
}

// carved is how many bytes carve takes.
func carved[T retention | cell](n int) int {
	var value T
	return (n*int(unsafe.Sizeof(value)) + 63) &^ 63
}

// carve takes n values off the front of memory, and leaves the rest aligned to a cache line.
func carve[T retention | cell](memory *[]byte, n int) []T {
	values := offheap.As[T](*memory)[:n]
	*memory = (*memory)[carved[T](n):]
	return values
}
