package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/rocecap/rocecap/internal/text"
)

// dirLock is the lock on the directory. It is on the directory itself, since a
// lock file could be deleted from under its holder.
type dirLock struct {
	mu     sync.Mutex
	locked *os.File
	closed bool
}

var errTaken = errors.New("the directory is locked")

// take locks the directory, anew if it was removed or replaced.
func (h *dirLock) take(directory string) (anew bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return false, fs.ErrClosed
	}
	// With an earlier look, a caller could miss another's new lock, and take it for another process's.
	if info, err := os.Stat(directory); err == nil && h.locked != nil {
		if held, err := h.locked.Stat(); err == nil && os.SameFile(info, held) {
			return false, nil
		}
	}
	if err := os.MkdirAll(directory, folderMode); err != nil {
		return false, err
	}
	file, err := os.Open(directory)
	if err != nil {
		return false, err
	}
	if err := lock(file); err != nil {
		_ = file.Close() // only read from
		return false, err
	}
	_ = h.locked.Close() // only read from, or nil
	h.locked = file
	return true, nil
}

func (h *dirLock) unlock() {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.locked.Close() // only read from, or nil
	h.closed = true
}

// holdDirectory makes sure that the directory exists, and is this process's.
func (s *Store) holdDirectory() error {
	anew, err := s.dirLock.take(s.directory)
	if errors.Is(err, errTaken) {
		other := "another rocecap"
		text, _ := text.ReadFile(s.StatePath(pidFile), 64) // it has none on a full disk
		if pid, err := strconv.Atoi(strings.TrimSpace(text)); err == nil {
			other += fmt.Sprintf(" (pid %d)", pid)
		}
		return fmt.Errorf("%s is already using %q: stop it, or choose another directory", other, s.directory)
	}
	if err != nil {
		return cannotUse(s.directory, err)
	}
	if err := makeFolder(s.directory, stateFolder); err != nil {
		return err
	}
	if anew {
		_ = writeSynced(s.StatePath(pidFile), fmt.Appendln(nil, os.Getpid())) // only for the message above
	}
	return nil
}

// openDirectory locks the directory and loads its identity. It succeeds on a full disk too, since only the store can empty that.
func (s *Store) openDirectory() error {
	err := s.holdDirectory()
	if err == nil {
		err = probe(s.directory)
	}
	if err != nil && (s.dirLock.locked == nil || !errors.Is(err, ErrNoRoom)) {
		return err
	}
	text, err := text.ReadFile(s.StatePath(identityFile), 1024)
	if err != nil && exists(s.StatePath(identityFile)) {
		return fmt.Errorf("%w; restore it, or remove it and delete the old captures by hand", err)
	}
	if s.identity = identity(strings.TrimSpace(text)); s.identity == "" {
		s.identity = newIdentity()
		_ = os.Remove(s.StatePath(identityFile)) // absent or empty
	}
	if err := s.saveIdentity(); err != nil && !errors.Is(err, ErrNoRoom) {
		return err
	}
	return nil
}

// saveIdentity must succeed before a file is named, or no later run would know that file.
func (s *Store) saveIdentity() error {
	if exists(s.StatePath(identityFile)) {
		return nil
	}
	s.dirLock.mu.Lock()
	defer s.dirLock.mu.Unlock()
	return cannotUse(s.directory, s.SaveState(identityFile, []byte(s.identity+"\n")))
}

// makeFolders puts back whatever of a key's folders someone has removed.
func (s *Store) makeFolders(k key) error {
	if k.policy == "" || k.policy[0] == '.' || strings.ContainsAny(k.policy, `/\`) {
		return fmt.Errorf("%s cannot name a folder: give the policy a name without a slash or a leading dot", text.Quote(k.policy))
	}
	err := s.holdDirectory()
	if err == nil {
		err = s.saveIdentity()
	}
	if err == nil {
		err = makeFolder(s.directory, k.policy)
	}
	if err == nil && k.incident {
		err = makeFolder(s.folder(key{policy: k.policy}), incidentFolder)
	}
	return err
}
