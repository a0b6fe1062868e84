//go:build cgo

package plainloop

/*
#cgo LDFLAGS: -ldl
#cgo nocallback loop_poll
#cgo nocallback loop_repost
#include "loop.h"
*/
import "C"

import (
	"errors"
	"time"
	"unsafe"

	"github.com/rocecap/rocecap/packet"
)

var errDry = errors.New("the queue ran dry or refused a buffer")

// Open sniffs the first device for the rest of the process. Each call of the
// result takes that many frames: in Go, or with a nil handle wholly in C.
func Open(slots, slotSize int, handle func(packet.Frame)) (func(frames int) error, error) {
	start := C.loop_open(C.uint32_t(slots), C.uint32_t(slotSize))
	if start == nil {
		return nil, errors.New("no sniffer flow: was this built with infiniband/verbs.h?")
	}
	memory := unsafe.Slice((*byte)(start), slots*slotSize)
	return func(frames int) error {
		if handle == nil {
			if C.loop_run(C.int(frames)) != 0 {
				return errDry
			}
			return nil
		}
		for range frames {
			f := C.loop_poll()
			if f.length == 0 {
				return errDry
			}
			data := memory[int(f.slot)*slotSize:][:f.length]
			handle(packet.Frame{Data: data, Time: time.Now().UnixNano(), Length: uint32(f.length)})
			if C.loop_repost(f.slot) != 0 {
				return errDry
			}
		}
		return nil
	}, nil
}
