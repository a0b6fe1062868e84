package capfile

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"io/fs"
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

func (h byTime) Len() int      { return len(h) }
func (h byTime) Swap(i, j int) { h[i], h[j] = h[j], h[i] }

// Less puts first, of Shared files with frames of one time, the one that keeps more of each frame, and then the one
// that has had more frames. So a flow's frames keep coming from one file.
func (h byTime) Less(i, j int) bool {
	f, g := h[i], h[j]
	if f.record.Time == g.record.Time && f.part().Shared && g.part().Shared {
		if order := cmp.Or(cmp.Compare(g.keeps, f.keeps), cmp.Compare(g.frames, f.frames)); order != 0 {
			return order < 0
		}
	}
	return f.position().compare(g.position()) < 0
}

// tied reports whether another file has a frame of the first one's time.
func (h byTime) tied() bool {
	return slices.ContainsFunc(h[1:min(len(h), 3)], func(f *file) bool { return f.record.Time == h[0].record.Time })
}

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
func (r *Reader) plan() error {
	isStdin := func(p Part) bool { return p.Path == Stdin }
	if first := slices.IndexFunc(r.parts, isStdin); first >= 0 && slices.ContainsFunc(r.parts[first+1:], isStdin) {
		return errors.New("standard input can be read only once: give - once")
	}
	alike := map[[2]int64][]os.FileInfo{}
	for i, part := range r.parts {
		if part.Start != 0 {
			r.later = append(r.later, position{part.Start, i})
			continue
		}
		path := part.Path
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
		start, err := FirstTime(path)
		if err != nil {
			return err
		}
		r.later = append(r.later, position{start, i})
	}
	slices.SortFunc(r.later, position.compare)
	return nil
}

// nextMerged returns the file with the earliest frame, or nil when all have ended.
func (r *Reader) nextMerged() *file {
	for {
		f := r.nextOfAny()
		if f == nil {
			r.closeHoles(math.MaxInt64)
			return nil
		}
		if r.closeHoles(f.record.Time); !f.part().Shared {
			return f
		}
		if !r.isCopy(f) {
			r.lastDropped = f.record.Dropped
			return f
		}
		r.skipCopy(f)
	}
}

func (r *Reader) nextOfAny() *file {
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
	for len(r.later) > 0 && r.isDue(r.later[0]) {
		r.openLater(r.later[0].file)
		r.later = r.later[1:]
	}
	if r.handedOut = len(r.active) > 0; r.handedOut {
		return r.active[0]
	}
	return nil
}

// isDue reports whether a file that starts there may have the next frame, or a copy of it.
func (r *Reader) isDue(start position) bool {
	return len(r.active) == 0 || start.compare(r.active[0].position()) < 0 || r.parts[start.file].Shared && start.time == r.active[0].record.Time
}

func (r *Reader) openLater(index int) {
	size := largeBuffer
	crowded := len(r.active) >= manyFiles
	if crowded {
		size = tinyBuffer
	} else if len(r.active) >= fewFiles {
		size = smallBuffer
	}
	switch f, err := r.open(index, size); {
	case err == nil:
		if r.activate(f); crowded && f.buf != nil {
			f.shrink()
			f.park()
		}
	case errors.Is(err, fs.ErrNotExist) && r.parts[index].Shared:
		r.lossUnknown = true
		r.warn(nameOf(r.parts[index].Path) + " was deleted before it could be read")
	default:
		r.lossUnknown = true
		r.fail(err)
	}
}

func (r *Reader) activate(f *file) {
	if err := f.next(); err != nil {
		r.endFile(f, err)
	} else {
		r.endUnrecorded(f)
		heap.Push(&r.active, f)
	}
}
