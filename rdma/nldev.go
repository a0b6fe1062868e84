package rdma

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"syscall"

	"github.com/rocecap/rocecap/internal/text"
)

// The numbers are those of the kernel's rdma_netlink.h.
type (
	command       int
	attributeKind uint16
)

const (
	cmdDevices     command = 1
	cmdQPs         command = 10
	cmdCMIDs       command = 11
	cmdPDs         command = 14
	cmdBindCounter command = 16
	cmdCounters    command = 17
	cmdUnbind      command = 18
	cmdContexts    command = 22
)

const (
	attrDeviceIndex  attributeKind = 1
	attrDeviceName   attributeKind = 2
	attrPort         attributeKind = 3
	attrQPs          attributeKind = 19
	attrLQPN         attributeKind = 21
	attrRQPN         attributeKind = 22
	attrType         attributeKind = 26
	attrState        attributeKind = 27
	attrPID          attributeKind = 28
	attrModule       attributeKind = 29
	attrCMIDs        attributeKind = 30
	attrSource       attributeKind = 33
	attrDestination  attributeKind = 34
	attrPDs          attributeKind = 46
	attrPDNumber     attributeKind = 60
	attrContext      attributeKind = 64
	attrCounterMode  attributeKind = 74
	attrCounted      attributeKind = 75
	attrCounterSets  attributeKind = 77
	attrCounterSetID attributeKind = 79
	attrCounters     attributeKind = 80
	attrCounterName  attributeKind = 82
	attrCounterValue attributeKind = 83
	attrContexts     attributeKind = 86
)

var errNoNetlink = fmt.Errorf("this kernel does not report on QPs, which takes RDMA netlink (Linux 4.16): %w", errors.ErrUnsupported)

// field is an attribute of a request.
type field struct {
	kind  attributeKind
	value uint32
}

// attributes are netlink attributes, read in place: a dump can hold tens of thousands of entries.
type attributes []byte

func (a attributes) all() iter.Seq2[attributeKind, attributes] {
	const header, flagBits = 4, 0xc000
	return func(yield func(attributeKind, attributes) bool) {
		for rest := a; len(rest) >= header; {
			size, kind := int(binary.NativeEndian.Uint16(rest)), binary.NativeEndian.Uint16(rest[2:])
			if size < header || size > len(rest) || !yield(attributeKind(kind&^flagBits), rest[header:size]) {
				return
			}
			rest = rest[min((size+3)&^3, len(rest)):]
		}
	}
}

// get returns nil for an attribute that is absent.
func (a attributes) get(wanted attributeKind) attributes {
	for kind, value := range a.all() {
		if kind == wanted {
			return value
		}
	}
	return nil
}

// number reads an integer of any width, or 0 if it is absent.
func (a attributes) number(kind attributeKind) uint64 {
	switch value := a.get(kind); len(value) {
	case 1:
		return uint64(value[0])
	case 4:
		return uint64(binary.NativeEndian.Uint32(value))
	case 8:
		return binary.NativeEndian.Uint64(value)
	}
	return 0
}

func (a attributes) text(kind attributeKind) string {
	return string(bytes.TrimRight(a.get(kind), "\x00"))
}

// dumpTable visits each entry of a table that the kernel spreads over many replies.
func dumpTable(cmd command, table attributeKind, visit func(entry attributes), fields ...field) error {
	return request(cmd, true, func(reply attributes) {
		for _, entry := range reply.get(table).all() {
			visit(entry)
		}
	}, fields...)
}

// deviceField returns the field that names a device in a request.
func deviceField(name string) (field, error) {
	var index field
	err := request(cmdDevices, true, func(reply attributes) {
		if reply.text(attrDeviceName) == name {
			index = field{attrDeviceIndex, uint32(reply.number(attrDeviceIndex))}
		}
	})
	switch {
	case errors.Is(err, syscall.EINVAL): // the answer to a command that the kernel lacks
		return index, errNoNetlink
	case err == nil && index.kind == 0:
		return index, notFound("no RDMA device " + text.Quote(name))
	}
	return index, err
}
