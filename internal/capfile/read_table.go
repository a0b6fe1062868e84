package capfile

import (
	"bytes"
	"hash/maphash"
)

// knownTable spares the parsing of a QP table that a rotated file starts with, where it is that of the file before.
type knownTable struct {
	seed maphash.Seed
	// last has the comments of the latest table that was read whole, unless a QP has changed since. next has those of the one being read.
	last, next map[uint64]bool
}

// repeatsTable must see every comment. It reports whether this one lists QPs just as they are known.
func (f *file) repeatsTable(comment []byte) bool {
	t := &f.catalog.table
	switch {
	case len(f.catalog.parts) == 1:
	case bytes.HasPrefix(comment, []byte(kindPort+versionKey)):
		f.ports = f.ports*31 + maphash.Bytes(t.seed, comment) // Hosts that are alike differ only in their addresses.
	case !bytes.HasPrefix(comment, []byte(kindQPs+versionKey)):
	case f.begun:
		t.last = nil
	default:
		hash := f.ports ^ maphash.Bytes(t.seed, comment)
		put(&t.next, hash, true)
		return t.last[hash]
	}
	return false
}

// endTable follows the first interface's description, which has the table.
func (f *file) endTable() {
	if t := &f.catalog.table; !f.begun {
		f.begun, t.last, t.next = true, t.next, nil
	}
}
