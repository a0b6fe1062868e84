package store

import (
	"os"
	"path/filepath"
	"regexp"
	"time"
)

// borrowedFolder, in the state folder, has an empty file for each incident that is named by another host's ID.
// Such an ID lacks this directory's tag, so the mark is what shows that the store wrote the files.
const borrowedFolder = "borrowed"

// furthestBorrowed keeps a wrong clock elsewhere from deciding which incident is deleted first.
const furthestBorrowed = time.Hour

var idPattern = regexp.MustCompile(`^[0-9]{8}T[0-9]{6}\.[0-9]{9}Z-[0-9a-f]{8}$`)

// IsID reports whether text has the form of an ID: a time and a tag, and so nothing that could lead to another folder.
func IsID(text string) bool {
	_, dated := timeOf(text)
	return dated && idPattern.MatchString(text)
}

// TimeOfID returns the time that an ID starts with.
func TimeOfID(id string) time.Time {
	t, _ := timeOf(id)
	return t
}

// NewID returns an ID for something that happened at that time, and that belongs to no directory.
func NewID(at time.Time) string { return newIdentity().id(key{}, at.UTC().Format(timeLayout)) }

// BeginBorrowed is BeginIncident under another host's ID. Where that will not do as a name, the incident gets its own.
func (s *Store) BeginBorrowed(policy, id string, at time.Time) (*Pending, error) {
	k := key{policy: policy, id: id, incident: true}
	if !IsID(id) || TimeOfID(id).Sub(at).Abs() > furthestBorrowed {
		return s.BeginIncident(policy, at)
	}
	if err := s.makeFolders(k); err != nil {
		return nil, err
	}
	s.glance()
	c := s.claimUnused(k)
	if c == nil {
		return s.BeginIncident(policy, at)
	}
	p := &Pending{store: s, claim: c}
	if err := s.mark(k); err != nil {
		p.Discard()
		return nil, cannotUse(s.directory, err)
	}
	return p, nil
}

func (s *Store) markPath(k key) string {
	return filepath.Join(s.StatePath(borrowedFolder), k.policy+"@"+k.id)
}

func (s *Store) mark(k key) error {
	if err := makeFolder(filepath.Join(s.directory, stateFolder), borrowedFolder); err != nil {
		return err
	}
	if err := writeSynced(s.markPath(k), nil); err != nil {
		return err
	}
	return syncPath(s.StatePath(borrowedFolder))
}

func (s *Store) isBorrowed(k key) bool { return k.incident && IsID(k.id) && exists(s.markPath(k)) }

// unmark is for a key whose files are gone.
func (s *Store) unmark(k key) {
	if k.incident {
		_ = os.Remove(s.markPath(k)) // most have none
	}
}

// dropStaleMarks forgets the incidents that somebody else deleted. Nothing may be pending.
func (s *Store) dropStaleMarks() {
	v := s.survey()
	used := map[string]bool{}
	for _, it := range v.incidents.items {
		used[s.markPath(it.key)] = true
	}
	for k := range v.unfinished {
		used[s.markPath(k)] = true
	}
	marks, _ := os.ReadDir(s.StatePath(borrowedFolder)) // absent outside a fleet
	for _, mark := range marks {
		if path := filepath.Join(s.StatePath(borrowedFolder), mark.Name()); !used[path] {
			_ = os.Remove(path) // the next start tries again
		}
	}
}
