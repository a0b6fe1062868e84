package store

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/durable"
)

// foreignFolder, in the state folder, has an empty file, a mark, for each incident that is named by another host's ID.
// Such an ID lacks this directory's tag, so only the mark shows that the store wrote the files.
const foreignFolder = "borrowed"

// maxForeignSkew is how far such an ID's time may be off. IDs decide which incident is deleted first.
const maxForeignSkew = time.Hour

// IsID reports whether text has the form of an ID: a time and a tag, and so nothing that could lead to another folder.
func IsID(text string) bool {
	_, rest, ok := capfile.CutID(text)
	return ok && rest == ""
}

// NewID returns an ID for something that happened at that time, and that belongs to no directory.
func NewID(at time.Time) string { return newIdentity().id(key{}, at.UTC().Format(timeLayout)) }

func (s *Store) markPath(k key) string {
	return filepath.Join(s.StatePath(foreignFolder), k.policy+"@"+k.id)
}

func (s *Store) mark(k key) error {
	if err := makeFolder(filepath.Join(s.directory, stateFolder), foreignFolder); err != nil {
		return err
	}
	if err := writeSynced(s.markPath(k), nil); err != nil {
		return err
	}
	return durable.Sync(s.StatePath(foreignFolder))
}

func (s *Store) isForeign(k key) bool { return k.incident && IsID(k.id) && exists(s.markPath(k)) }

// dropStaleMarks forgets the incidents that somebody else deleted. Nothing may be pending.
func (s *Store) dropStaleMarks() {
	marks, _ := os.ReadDir(s.StatePath(foreignFolder)) // absent outside a fleet
	for _, mark := range marks {
		policy, id, _ := strings.Cut(mark.Name(), "@")
		if k := (key{policy: policy, id: id, incident: true}); !s.hasFiles(k) {
			_ = os.Remove(s.markPath(k)) // the next start tries again
		}
	}
}
