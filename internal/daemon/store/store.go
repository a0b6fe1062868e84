// Package store keeps the daemon's directory: names, publishing, compression,
// retention, the disk budget and recovery. docs/storage.md gives the rules.
package store

import (
	"cmp"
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
)

// Options say where the store is, and how large it may grow.
type Options struct {
	Directory string
	// Budget bounds the bytes of all files under Directory; 0 is no bound.
	Budget  int64
	MinFree config.Free
	Log     *slog.Logger
}

// Usage is how full the store is.
type Usage struct {
	// Bytes includes the room reserved for unfinished files. Free is the file system's.
	Bytes, Budget, Free int64
	// Deleted counts routine files, whether they went for their age or for room.
	Deleted, DeletedIncidents      uint64
	Compressed, CompressionSkipped uint64
}

// Store is an open directory. Its methods may be called from any goroutine.
type Store struct {
	directory string
	log       *slog.Logger
	identity  identity
	home      home

	toCompress chan key
	// yield asks the compression under way to give its room back.
	yield                    atomic.Bool
	stop                     chan struct{}
	closing                  sync.Once
	keeperDone, compressDone chan struct{}
	abandon                  atomic.Bool
	// scanning admits one scan at a time.
	scanning sync.Mutex

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	// released is signalled when a claim ends.
	released *sync.Cond
	ledger
	budget  int64
	minFree config.Free
	keep    map[string]time.Duration
	counts  Usage
	// starved is set by a refusal, until the next scan.
	starved  bool
	warnedAt map[string]time.Time
}

// Open takes the directory for this process, and recovers what a crash left in it.
func Open(options Options) (*Store, error) {
	directory, err := filepath.Abs(options.Directory)
	if err != nil || options.Directory == "" {
		return nil, fmt.Errorf("cannot use %q as the directory: give an absolute path", options.Directory)
	}
	s := &Store{
		directory: directory, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		budget: options.Budget, minFree: options.MinFree, warnedAt: map[string]time.Time{},
		toCompress: make(chan key, compressionQueue), stop: make(chan struct{}),
		keeperDone: make(chan struct{}), compressDone: make(chan struct{}),
	}
	s.released = sync.NewCond(&s.mu)
	s.claims = map[key]*claim{}
	if err := s.moveIn(); err != nil {
		s.home.leave()
		return nil, err
	}
	s.recoverAll()
	s.dropStaleMarks()
	s.rescan()
	s.enforce()
	go s.keeper()
	go s.compressor()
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
	if err := writeSynced(path+".new", data); err != nil {
		return err
	}
	return renameSynced(path+".new", path)
}

// IncidentPath returns where an incident's capture is, if it has not been deleted.
func (s *Store) IncidentPath(policy, id string) string {
	return s.published(key{policy: policy, id: id, incident: true}, extCapture)
}

// Usage does no I/O. Free is about a second old at most.
func (s *Store) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	usage := s.counts
	usage.Bytes, usage.Budget = s.used(), s.budget
	return usage
}

// Close gives compression a moment to finish, and lets go of the directory.
// Files that are still pending are left for the next Open to recover.
func (s *Store) Close() {
	s.closing.Do(func() {
		close(s.stop)
		limit := time.AfterFunc(compressionGrace, func() { s.abandon.Store(true) })
		defer limit.Stop()
		<-s.keeperDone
		<-s.compressDone
		_ = os.Remove(s.StatePath(pidFile)) // the lock is what counts
		s.home.leave()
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
