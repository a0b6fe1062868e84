package fileset

import (
	"fmt"
	"io/fs"
	"os"
	"time"
)

// A mark is an extended attribute that says which set a file belongs to. It names the file, its inode and its size, so
// that it does not hold for a copy, or once the file is renamed or rewritten.

// stillOpen is the size in the mark of a file whose capture has not closed it, or was killed.
const stillOpen = -1

const markFormat = "%d %d "

func (s *Set) markOf(name string, info fs.FileInfo, start, size int64) string {
	return fmt.Sprintf(markFormat+"%d %q %q", start, size, inode(info), s.names.pattern, name)
}

func (s *Set) mark(m member, size int64) {
	setMark(s.path(m.name), s.markOf(m.name, m.info, m.start.UnixNano(), size)) // Open has told whether marks work.
}

// marked returns the file as a member, if it has the set's mark.
func (s *Set) marked(name string) (member, bool) {
	mark := getMark(s.path(name))
	var start, size int64
	if _, err := fmt.Sscanf(mark, markFormat, &start, &size); err != nil {
		return member{}, false
	}
	info, err := os.Lstat(s.path(name))
	ok := err == nil && info.Mode().IsRegular() && mark == s.markOf(name, info, start, size) && (size == stillOpen || size == info.Size())
	return member{name: name, start: time.Unix(0, start), info: info, inherited: true}, ok
}
