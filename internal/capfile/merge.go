package capfile

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
)

// fewFiles is how many open files get a large buffer.
const fewFiles = 8

// merge orders the frames of several files. A file is open only from its first
// frame to its last, so that rotated files cost as much as one.
type merge struct {
	// active are the open files that have a frame ready.
	active byTime
	// handedOut is set while the caller has the frame of active[0].
	handedOut bool
	// unread are pipes, which cannot be opened twice, before their first frame.
	unread []*file
	// later are the files that have not been opened yet, earliest first.
	later []position
}

// position orders frames: by time, and then by the order in which files were named.
type position struct {
	time int64
	file int
}

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.time, q.time), cmp.Compare(p.file, q.file))
}

func (f *file) position() position { return position{f.record.Time, f.index} }

type byTime []*file

func (h byTime) Len() int           { return len(h) }
func (h byTime) Less(i, j int) bool { return h[i].position().compare(h[j].position()) < 0 }
func (h byTime) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

func (h *byTime) Push(x any) {
	f, _ := x.(*file)
	*h = append(*h, f)
}

func (h *byTime) Pop() any {
	last := len(*h) - 1
	f := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return f
}

// plan checks every file, and learns when it starts.
func (r *Reader) plan(paths []string) error {
	if first := slices.Index(paths, Stdin); first >= 0 && slices.Contains(paths[first+1:], Stdin) {
		return errors.New("standard input can be read only once: give - once")
	}
	alike := map[[2]int64][]os.FileInfo{}
	for i, path := range paths {
		stat, err := os.Stat(path)
		if path == Stdin || err != nil || !stat.Mode().IsRegular() {
			f, err := openFile(&r.catalog, i, smallBuffer, r.wait)
			if err != nil {
				return err
			}
			r.unread = append(r.unread, f)
			continue
		}
		key := [2]int64{stat.Size(), stat.ModTime().UnixNano()}
		if slices.ContainsFunc(alike[key], func(other os.FileInfo) bool { return os.SameFile(stat, other) }) {
			r.warn(fmt.Sprintf("%s is named twice, and is read once", nameOf(path)))
			continue
		}
		alike[key] = append(alike[key], stat)
		start, err := firstTime(path)
		if err != nil {
			return err
		}
		r.later = append(r.later, position{start, i})
	}
	slices.SortFunc(r.later, position.compare)
	return nil
}

// firstTime returns the time of a file's first frame. A file without one sorts first, and reading it then tells why.
func firstTime(path string) (int64, error) {
	f, err := openAside(path, probeBuffer)
	if err != nil {
		return 0, err
	}
	defer f.close()
	if f.next() == nil {
		return f.record.Time, nil
	}
	return math.MinInt64, nil
}

// nextMerged returns the file with the earliest frame, or nil when all have ended.
func (r *Reader) nextMerged() *file {
	if r.handedOut {
		f := r.active[0]
		if err := f.next(); err != nil {
			heap.Pop(&r.active)
			r.endFile(f, err)
		} else if len(r.active) > 1 {
			heap.Fix(&r.active, 0)
		}
	}
	for ; len(r.unread) > 0; r.unread = r.unread[1:] {
		r.activate(r.unread[0])
	}
	for len(r.later) > 0 && (len(r.active) == 0 || r.later[0].compare(r.active[0].position()) < 0) {
		r.openLater(r.later[0].file)
		r.later = r.later[1:]
	}
	if r.handedOut = len(r.active) > 0; r.handedOut {
		return r.active[0]
	}
	return nil
}

func (r *Reader) openLater(index int) {
	size := largeBuffer
	if len(r.active) >= fewFiles {
		size = smallBuffer
	}
	f, err := openFile(&r.catalog, index, size, r.wait)
	if err != nil {
		r.lossUnknown = true
		r.fail(err)
		return
	}
	r.activate(f)
}

func (r *Reader) activate(f *file) {
	if err := f.next(); err != nil {
		r.endFile(f, err)
	} else {
		heap.Push(&r.active, f)
	}
}
