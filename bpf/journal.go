package bpf

import "github.com/cilium/ebpf"

//go:generate sh -c "go tool bpf2go -no-global-types -type qp_event -type qp_event_kind -type qp_call -type qp_call_key -cflags \"-O2 -Wall -Werror -mcpu=v2 -idirafter /usr/include/$DOLLAR(gcc -print-multiarch)\" journal src/journal.c"

type (
	// QPEvent is a record of the journal's ring. src/journal.c explains its fields.
	QPEvent = journalQpEvent
	// QPCall is a call whose return is awaited.
	QPCall = journalQpCall
	// QPCallKey is the key of a QPCall.
	QPCallKey = journalQpCallKey
)

// The kinds of QPEvent.
const (
	QPCreated    = journalQpEventKindQP_CREATED
	QPModified   = journalQpEventKindQP_MODIFIED
	QPDestroyed  = journalQpEventKindQP_DESTROYED
	QPFailed     = journalQpEventKindQP_FAILED
	QPConnecting = journalQpEventKindQP_CONNECTING
	MLX5Command  = journalQpEventKindMLX5COMMAND
	MLX5Failed   = journalQpEventKindMLX5FAILED
	ModuleLoaded = journalQpEventKindMODULE_LOADED
)

// JournalSpec returns a fresh copy of the programs that follow the kernel's QP calls.
func JournalSpec() (*ebpf.CollectionSpec, error) {
	return loadJournal()
}
