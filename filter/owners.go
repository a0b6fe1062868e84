package filter

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	maxPID   = 1 << 22
	maxNames = 4096
	// maxComm is how much of a process's name the kernel keeps.
	maxComm = 15
)

// owners is what lqpn, pid and comm tests ask for. A QP needs any one value.
type owners struct {
	lqpns, pids []Range
	names       []string
}

func addLQPN(into *Test, word string) *Error {
	r, err := parseRange(word, "QPN", 0xffffff)
	into.owners.lqpns = append(into.owners.lqpns, r)
	return err
}

func addPID(into *Test, word string) *Error {
	r, err := parseRange(word, "process id", maxPID)
	if err != nil && err.Suggestion == "" {
		err.Suggestion = "a name goes after comm, as in: comm ib_write_bw"
	}
	into.owners.pids = append(into.owners.pids, r)
	return err
}

func addName(into *Test, word string) *Error {
	name := unbracket(word)
	switch {
	case name == "":
		return problem("", "a name cannot be empty")
	case strings.IndexAny(name, `"'‘“`) == 0:
		return problem(`write comm NAME, or comm "TWO WORDS" in the filter itself`, "%s is not between two plain quotes", text.Quote(word))
	}
	into.owners.names = append(into.owners.names, name)
	return nil
}

// unbracket removes what ps and rdma put around the kernel's names.
func unbracket(name string) string { return strings.Trim(name, "[]") }

func (o *owners) add(other owners) {
	o.lqpns = append(o.lqpns, other.lqpns...)
	o.pids = append(o.pids, other.pids...)
	o.names = append(o.names, other.names...)
}

func (o *owners) normalize() {
	slices.Sort(o.names)
	o.lqpns, o.pids, o.names = joinRanges(o.lqpns), joinRanges(o.pids), slices.Compact(o.names)
}

// selector returns a function that tells whether a QP is asked for.
func (o *owners) selector() func(*packet.QP) bool {
	processes, modules := map[string]bool{}, map[string]bool{}
	for _, name := range o.names {
		processes[name], processes[unbracket(name[:min(len(name), maxComm)])] = true, true
		// modprobe takes nvme-rdma for nvme_rdma.
		modules[name], modules[strings.ReplaceAll(name, "-", "_")] = true, true
	}
	return func(qp *packet.QP) bool {
		names := processes
		if qp.Kernel {
			names = modules
		}
		// A pid of 0 outside the kernel is one that this pid namespace cannot see.
		hasPID := qp.PID > 0 || qp.Kernel
		return inRanges(o.lqpns, qp.LQPN) || hasPID && inRanges(o.pids, uint32(qp.PID)) || names[unbracket(qp.Command)]
	}
}

// fewValues is the most that a warning names, or that get a warning each.
const fewValues = 8

// split returns each value alone, or a long list in one piece.
func (o *owners) split() []owners {
	if len(o.lqpns)+len(o.pids)+len(o.names) > fewValues {
		return []owners{*o}
	}
	var each []owners
	for _, r := range o.lqpns {
		each = append(each, owners{lqpns: []Range{r}})
	}
	for _, r := range o.pids {
		each = append(each, owners{pids: []Range{r}})
	}
	for _, name := range o.names {
		each = append(each, owners{names: []string{name}})
	}
	return each
}

// String is safe for a terminal, and short.
func (o *owners) String() string {
	return strings.Join(slices.Concat(
		describe("lqpn", o.lqpns, describeRange), describe("pid", o.pids, describeRange), describe("comm", o.names, text.Quote),
	), " or ")
}

func describe[T Range | string](keyword string, values []T, format func(T) string) []string {
	if len(values) == 0 {
		return nil
	}
	var texts []string
	for _, value := range values[:min(len(values), fewValues)] {
		texts = append(texts, format(value))
	}
	if len(values) > fewValues {
		texts = append(texts, "...")
	}
	return []string{keyword + " " + strings.Join(texts, ",")}
}

func describeRange(r Range) string {
	if r.First == r.Last {
		return fmt.Sprint(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}
