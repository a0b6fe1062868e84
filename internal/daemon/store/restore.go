package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"

	"github.com/rocecap/rocecap/internal/capfile/durable"
)

// ErrLost means that someone removed or emptied an unfinished file, and that it could not be put back.
var ErrLost = errors.New("an unfinished file was removed or emptied, and cannot be saved")

// handles keep an unfinished file within reach, whatever happens to its name or its folder's.
type handles struct {
	file   *os.File
	folder *os.Root
}

func openHandles(path string) (h handles, err error) {
	if h.folder, err = os.OpenRoot(filepath.Dir(path)); err != nil {
		return handles{}, err
	}
	if h.file, err = h.folder.Open(filepath.Base(path)); err != nil {
		h.close()
		return handles{}, err
	}
	return h, nil
}

func (h *handles) close() {
	if h.folder != nil {
		_, _ = h.file.Close(), h.folder.Close() // only read from
	}
	*h = handles{}
}

// is reports whether a name leads to the file.
func (h *handles) is(named os.FileInfo, err error) bool {
	held, heldErr := h.file.Stat()
	return err == nil && heldErr == nil && os.SameFile(named, held)
}

func (h *handles) removeIfThere(name string) {
	if h.is(h.folder.Lstat(name)) {
		_ = h.folder.Remove(name) // It only takes room.
	}
}

// Displaced reports whether the file that Create made, or a folder above it, has been removed, renamed or replaced,
// or the file emptied. Its writer should then close it: publishing puts it back, or counts it as lost.
func (p *Pending) Displaced() bool {
	return p.held.file != nil && (!p.held.is(os.Lstat(p.Path())) || p.held.emptied())
}

// emptied goes by the first byte, as the size is back once the writer has gone on at its old offset.
func (h *handles) emptied() bool {
	var first [1]byte
	_, err := h.file.ReadAt(first[:], 0)
	return errors.Is(err, io.EOF) || err == nil && first[0] == 0
}

// Restore copies a displaced file back to Path, or returns ErrLost. Its writer must be closed.
func (p *Pending) Restore() error {
	if !p.Displaced() {
		return nil
	}
	path := p.Path()
	if p.held.emptied() {
		p.held.removeIfThere(filepath.Base(path))
		return ErrLost
	}
	err := p.store.makeFolders(p.claim.key)
	if err == nil {
		err = durable.Write(path, func(out io.Writer) error {
			_, err := io.Copy(out, io.NewSectionReader(p.held.file, 0, math.MaxInt64))
			return err
		})
	}
	var copied handles
	if err == nil {
		copied, err = openHandles(path)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	p.held.removeIfThere(filepath.Base(path)) // In a renamed folder, nothing would ever publish or delete it.
	p.held.close()
	p.held = copied
	p.store.log.Warn("an unfinished file or its folder was removed or renamed: the file is saved", "path", path)
	return nil
}

// inPlace runs publish on the restored file, and again if that was displaced meanwhile, as by an "rm -r" that is still running.
func (p *Pending) inPlace(publish func() error) (err error) {
	const tries = 3
	for range tries {
		if err = p.Restore(); err == nil {
			err = publish()
		}
		if err == nil || !p.Displaced() || exists(p.store.published(p.claim.key, extCapture)) {
			return err
		}
	}
	if !errors.Is(err, ErrLost) {
		err = fmt.Errorf("%w: %w", ErrLost, err)
	}
	p.store.noteLoss(err)
	return err
}

func (s *Store) noteLoss(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loss = cmp.Or(s.loss, err)
}

// Loss returns the first ErrLost, for the exit status.
func (s *Store) Loss() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loss
}

// FolderError returns why the policy's folders could not be put back at the last try. It does no I/O.
func (s *Store) FolderError(policy string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.folderErrors[policy]
}

// restoreFolders puts back the folders of all policies, so that trouble shows before a file needs them.
func (s *Store) restoreFolders() {
	s.mu.Lock()
	policies := maps.Keys(s.keep) // Configure replaces the map, and never changes it.
	s.mu.Unlock()
	failures := map[string]error{}
	for policy := range policies {
		k := key{policy: policy, incident: true}
		if info, err := os.Lstat(s.folder(k)); err == nil && info.IsDir() {
			continue
		}
		if err := s.makeFolders(k); err != nil && !errors.Is(err, ErrNoRoom) {
			failures[policy] = err
			s.warn("a policy's folder is unusable", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.folderErrors = failures
}
