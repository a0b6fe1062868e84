// Package store keeps the daemon's directory: names, publishing, compression,
// retention, the disk budget and recovery. docs/storage.md gives the rules.
package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile/durable"
)

// Options say where the store is, and how large it may grow.
type Options struct {
	Directory string
	// Budget bounds the bytes of all files under Directory; 0 is no bound.
	Budget  int64
	MinFree config.Free
	Log     *slog.Logger
	// Analyze is for incidents that a crash left without a JSON file. It returns a capture's
	// analysis, and the summary of its first error or "". It may be nil.
	Analyze func(capture string) (analysis json.RawMessage, fault string)
}

// Usage is how full the store is.
type Usage struct {
	// Bytes includes the room reserved for unfinished files. Free is the file system's.
	Bytes, Budget, Free int64
}

// Store is an open directory. Its methods may be called from any goroutine.
type Store struct {
	directory string
	log       *slog.Logger
	analyze   func(capture string) (json.RawMessage, string)
	identity  identity
	dirLock   dirLock

	toCompress chan key
	// interrupt ends the compression under way, which frees its space, and abandon all of them.
	interrupt, abandon atomic.Bool
	stop               chan struct{}
	closing            sync.Once
	workers            sync.WaitGroup
	// scanning admits one scan at a time.
	scanning sync.Mutex

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	// released is signalled when a claim ends.
	released *sync.Cond
	accounts
	budget  int64
	minFree config.Free
	keep    map[string]time.Duration
	free    int64
	// refused is set when a write finds no room, and brings the next scan forward.
	refused      bool
	warnedAt     map[string]time.Time
	folderErrors map[string]error
	loss         error
}

// Open takes the directory for this process, and recovers what a crash left in it.
func Open(options Options) (*Store, error) {
	directory, err := filepath.Abs(options.Directory)
	if err != nil || options.Directory == "" {
		return nil, fmt.Errorf("cannot use %q as the directory: give an absolute path", options.Directory)
	}
	s := &Store{
		directory: directory, analyze: options.Analyze, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		budget: options.Budget, minFree: options.MinFree, warnedAt: map[string]time.Time{},
		toCompress: make(chan key, compressionQueue), stop: make(chan struct{}),
	}
	s.released = sync.NewCond(&s.mu)
	s.claims = map[key]*claim{}
	if err := s.openDirectory(); err != nil {
		s.dirLock.unlock()
		return nil, err
	}
	s.recoverAll()
	s.dropStaleMarks()
	s.rescan()
	s.enforce()
	s.workers.Go(s.maintain)
	s.workers.Go(s.compressor)
	return s, nil
}

// Configure sets the limits, and how long each policy's routine files are kept
// (0 is as long as there is room). On an error the old limits stay.
func (s *Store) Configure(budget int64, minFree config.Free, keep map[string]time.Duration) error {
	for policy := range keep {
		for _, incident := range []bool{false, true} {
			k := key{policy: policy, incident: incident}
			err := s.makeFolders(k)
			if err == nil {
				err = probe(s.folder(k))
			}
			if err != nil && !errors.Is(err, ErrNoRoom) { // a full disk passes by itself
				return err
			}
		}
	}
	s.mu.Lock()
	s.budget, s.minFree, s.keep = budget, minFree, maps.Clone(keep)
	s.mu.Unlock()
	s.rescan()
	s.expire(time.Now())
	s.enforce()
	return nil
}

// StatePath returns where to keep a small file across restarts. It counts
// toward the budget, and is never deleted.
func (s *Store) StatePath(name string) string {
	return filepath.Join(s.directory, stateFolder, filepath.Base(name))
}

// SaveState replaces the file at StatePath(name), so that a crash leaves either the old or the new.
func (s *Store) SaveState(name string, data []byte) error {
	path := s.StatePath(name)
	return durable.Replace(path, path+".new", durable.Bytes(data))
}

// IncidentPath returns where an incident's capture is, if it has not been deleted.
func (s *Store) IncidentPath(policy, id string) string {
	return s.published(key{policy: policy, id: id, incident: true}, extCapture)
}

// Usage does no I/O. Free is about a second old at most.
func (s *Store) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Usage{Bytes: s.used(), Budget: s.budget, Free: s.free}
}

// Close gives compression a moment to finish, and lets go of the directory.
// Files that are still pending are left for the next Open to recover.
func (s *Store) Close() {
	s.closing.Do(func() {
		close(s.stop)
		limit := time.AfterFunc(compressionGrace, func() { s.abandon.Store(true) })
		defer limit.Stop()
		s.workers.Wait()
		_ = os.Remove(s.StatePath(pidFile)) // the lock is what counts
		s.dirLock.unlock()
	})
}

// warn logs a message at most once a minute, since its cause tends to last.
func (s *Store) warn(message string, err error) {
	s.mu.Lock()
	due := time.Since(s.warnedAt[message]) >= time.Minute
	if due {
		s.warnedAt[message] = time.Now()
	}
	s.mu.Unlock()
	if due {
		s.log.Warn(message, "error", err)
	}
}
