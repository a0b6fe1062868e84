package spill

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// record has a size that does not divide a page.
type record struct{ key, a, b int64 }

func compareRecords(x, y record) int { return cmp.Or(cmp.Compare(x.key, y.key), cmp.Compare(x.a, y.a)) }

// lengths reach from nothing to several levels of merging and of regions.
var lengths = []int64{0, 1, pageSize / 24, pageSize/24 + 1, 2 * (pageSize / 24), 5000, 60_000}

func newStore(t *testing.T) *Store {
	t.Helper()
	t.Setenv("TMPDIR", t.TempDir())
	s, err := NewStore(MinSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func drained(a *Array[record]) (values []record) {
	for _, v := range a.Drain() {
		values = append(values, v)
	}
	return values
}

func checkEmpty(t *testing.T, s *Store) {
	t.Helper()
	if len(s.free) != len(s.slots) || len(s.file.free) != int(s.file.blocks) || s.file.blocks == 0 {
		t.Errorf("%d of %d slots and %d of %d blocks are free", len(s.free), len(s.slots), len(s.file.free), s.file.blocks)
	}
}

func TestArraysActAsSlices(t *testing.T) {
	s, r := newStore(t), rand.New(rand.NewPCG(1, 1))
	const length = 15_000
	arrays, models := [2]*Array[record]{NewArray[record](s, length), NewArray[record](s, 0)}, [2][]record{make([]record, length), nil}
	for step := range int64(20_000) {
		n, v := r.IntN(2), record{r.Int64(), step, -step}
		arrays[n].Append(v)
		models[n] = append(models[n], v)
		switch i := r.Int64N(arrays[n].Len()); {
		case step == 5000:
			arrays[1].Clear()
			models[1] = nil
		case step%3 == 0:
			arrays[n].Set(i, v)
			models[n][i] = v
		case arrays[n].At(i) != models[n][i]:
			t.Fatalf("step %d: value %d is %v, not %v", step, i, arrays[n].At(i), models[n][i])
		}
	}
	for n, a := range arrays {
		if !slices.Equal(drained(a), models[n]) {
			t.Errorf("array %d differs", n)
		}
	}
	checkEmpty(t, s)
}

func TestSort(t *testing.T) {
	s, r := newStore(t), rand.New(rand.NewPCG(1, 1))
	for name, key := range map[string]func(int64) int64{
		"random":   func(int64) int64 { return r.Int64N(1000) },
		"in order": func(i int64) int64 { return i },
		"reversed": func(i int64) int64 { return -i },
		"in laps":  func(i int64) int64 { return i % (2 * (pageSize / 24)) },
	} {
		for _, length := range lengths {
			a, want := NewArray[record](s, 0), []record{}
			for i := range length {
				want = append(want, record{key(i), i, -i})
				a.Append(want[i])
			}
			a.Sort(compareRecords)
			if slices.SortFunc(want, compareRecords); !slices.Equal(drained(a), want) {
				t.Errorf("%d values, %s: not sorted", length, name)
			}
		}
	}
	checkEmpty(t, s)
}

func TestBatchSetsEveryValue(t *testing.T) {
	s, r := newStore(t), rand.New(rand.NewPCG(1, 1))
	for _, length := range slices.Backward(lengths) {
		a, want := NewArray[record](s, length), make([]record, length)
		b := NewBatch(a)
		for n, i := range r.Perm(int(length)) {
			if n == int(length)/2 {
				b.Flush()
			}
			if n%10 != 9 {
				want[i] = record{int64(n), 1, 2}
				b.Set(int64(i), want[i])
			}
		}
		if b.Flush(); !slices.Equal(drained(a), want) {
			t.Errorf("%d values differ", length)
		}
	}
	checkEmpty(t, s)
}

func TestFailedWriteIsAnError(t *testing.T) {
	s := newStore(t)
	s.file.create()
	if err := s.file.Close(); err != nil {
		t.Fatal(err)
	}
	fill := func() (err error) {
		defer Catch(&err)
		for a := NewArray[int64](s, 0); a.Len() < MinSize; {
			a.Append(1)
		}
		return nil
	}
	if err := fill(); err == nil || !strings.Contains(err.Error(), "cannot write a temporary file in "+s.file.folder) {
		t.Error(err)
	}
}

func TestOtherPanicsAreNotCaught(t *testing.T) {
	var err error
	defer func() {
		if recover() == nil || err != nil {
			t.Errorf("a read past the end gave %v", err)
		}
	}()
	defer Catch(&err)
	NewArray[int64](newStore(t), 1).At(1)
}
