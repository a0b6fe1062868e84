// Package spill has arrays of any length in a fixed amount of memory. What does not fit goes to a temporary file.
//
// Access is fast as long as it keeps to a few places at a time. [Batch] and [Array.Sort] turn other access into that.
// A failure of the file unwinds the stack up to [Catch], so that no access needs an error of its own.
package spill

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/flow/offheap"
)

const (
	pageSize = 32 << 10
	// MinSize is the least memory that a Store works with.
	MinSize = 16 * pageSize
)

// Store is the memory and the file that a set of arrays share. It belongs to one goroutine.
type Store struct {
	memory []byte
	// sorting is the part of the memory that holds no pages.
	sorting []byte
	slots   []slot
	free    []int32
	// hand is the next slot to be considered for eviction.
	hand int32
	// crowded is set once a page has been evicted.
	crowded bool
	file    file
}

// slot is the room in memory for one page.
type slot struct {
	owner       *pages
	page        int
	used, dirty bool
}

// pages says where each page of an array is.
type pages []place

// place counts from 1. A page with neither a slot nor a block is all zeros.
type place struct{ slot, block int32 }

// NewStore returns a Store that takes up to size bytes of memory, and must be closed.
func NewStore(size int) (*Store, error) {
	size = max(size, MinSize) / pageSize * pageSize
	memory, err := offheap.Reserve(size)
	if err != nil {
		return nil, fmt.Errorf("cannot reserve %d bytes: %w", size, err)
	}
	const sortingShare = 8
	n := size/pageSize - size/pageSize/sortingShare
	s := &Store{memory: memory, sorting: memory[n*pageSize:], slots: make([]slot, n), free: make([]int32, n)}
	for i := range s.free {
		s.free[i] = int32(n - 1 - i)
	}
	return s, nil
}

// Close gives back the memory and the file. No array may be used afterwards.
func (s *Store) Close() {
	if s.memory != nil {
		offheap.Release(s.memory)
		s.file.close()
		*s = Store{}
	}
}

func (s *Store) bytes(slot int32) []byte { return s.memory[int(slot)*pageSize:][:pageSize] }

// fetch brings a page into memory, and returns its slot.
func (s *Store) fetch(owner *pages, page int) int32 {
	if len(s.free) == 0 {
		s.evict()
	}
	i := s.free[len(s.free)-1]
	at := &(*owner)[page]
	if at.block == 0 {
		clear(s.bytes(i))
	} else {
		s.file.read(at.block, s.bytes(i))
	}
	s.free, s.slots[i], at.slot = s.free[:len(s.free)-1], slot{owner: owner, page: page}, i+1
	return i
}

// evict frees a slot that has not been used since the hand last passed it.
func (s *Store) evict() {
	s.crowded = true
	for len(s.free) == 0 {
		i, victim := s.hand, &s.slots[s.hand]
		if s.hand = (i + 1) % int32(len(s.slots)); victim.used {
			victim.used = false
			continue
		}
		at := &(*victim.owner)[victim.page]
		if victim.dirty {
			if at.block == 0 {
				at.block = s.file.allocate()
			}
			s.file.write(at.block, s.bytes(i))
		}
		at.slot, s.free = 0, append(s.free, i)
	}
}

// discard turns a page into zeros, which take no room.
func (s *Store) discard(at *place) {
	if at.slot != 0 {
		s.free = append(s.free, at.slot-1)
	}
	if at.block != 0 {
		s.file.release(at.block)
	}
	*at = place{}
}
