//go:build cgo

package rss

/*
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "rss.h"
*/
import "C"

import (
	"fmt"
	"unsafe"
)

// Capture runs traffic while a sniffer is open, and returns the first frames of each queue. refusal is why none could be opened.
func Capture(device string, port int, traffic func()) (frames [Queues][][]byte, refusal error) {
	name := C.CString(device)
	defer C.free(unsafe.Pointer(name))
	var r *C.struct_rss
	failed, errno := C.rss_open(&r, name, C.int(port)) //nolint:gocritic // cgo's own code repeats an operand.
	defer C.rss_close(r)
	if failed != nil {
		return frames, fmt.Errorf("%s: %w", C.GoString(failed), errno)
	}
	traffic()
	var length C.uint32_t
	for queue := range C.int(C.RSS_QUEUES) {
		for data := C.rss_next(r, queue, &length); data != nil; data = C.rss_next(r, queue, &length) {
			frames[queue] = append(frames[queue], C.GoBytes(unsafe.Pointer(data), C.int(length)))
		}
	}
	return frames, nil
}
