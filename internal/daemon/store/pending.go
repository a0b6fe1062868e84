package store

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// noteRoom is reserved with each incident, so that at least a short JSON file fits.
const noteRoom = 1024

var errFinished = errors.New("the file is already published or discarded")

// Pending is a file that is not complete yet. It belongs to one goroutine.
type Pending struct {
	store *Store
	claim *claim
	done  bool
}

// Begin names a routine file. The caller creates it, at Path.
func (s *Store) Begin(policy string, start time.Time) (*Pending, error) {
	return s.begin(key{policy: policy}, start)
}

// BeginIncident names an incident's capture. The caller creates it, at Path.
func (s *Store) BeginIncident(policy string, at time.Time) (*Pending, error) {
	return s.begin(key{policy: policy, incident: true}, at)
}

func (s *Store) begin(k key, at time.Time) (*Pending, error) {
	if err := s.makeFolders(k); err != nil {
		return nil, err
	}
	s.glance()
	for ; ; at = at.Add(time.Nanosecond) {
		k.id = s.identity.id(k, at.UTC().Format(timeLayout))
		if c := s.claimUnused(k); c != nil {
			return &Pending{store: s, claim: c}, nil
		}
	}
}

// claimUnused returns nil if the key is taken, as it can be after the clock was set back.
func (s *Store) claimUnused(k key) *claim {
	for _, ext := range k.extensions() {
		if exists(s.hidden(k, ext)) || exists(s.published(k, ext)) {
			return nil
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, found := s.shelf(k).find(k); found {
		return nil
	}
	c := s.hold(k, writing)
	if c != nil {
		c.growing = s.hidden(k, extCapture)
	}
	return c
}

// Path returns the dot name to write to.
func (p *Pending) Path() string { return p.claim.growing }

// ID returns the published name, without its extension.
func (p *Pending) ID() string { return p.claim.id }

// Reserve makes room for the file to grow to total bytes, or returns ErrNoRoom.
// Publishing a routine file can end the lack, since it may then be deleted.
func (p *Pending) Reserve(total int64) error {
	if p.done {
		return errFinished
	}
	if p.claim.incident {
		total += noteRoom
	}
	return p.store.grow(p.claim, total)
}

// Discard deletes the file, unless it was published.
func (p *Pending) Discard() {
	if err := remove(p.Path()); err != nil {
		p.store.warn("cannot delete an unfinished file", err)
	}
	p.finish()
}

func (p *Pending) finish() {
	if !p.done {
		p.done = true
		p.store.release(p.claim)
	}
}

// Publish syncs a routine file and gives it its name. If it is compressed later,
// that name gains ".zst". After an error the file stays for the next start to
// recover, unless it is discarded.
func (p *Pending) Publish(compress bool) (path string, err error) {
	if p.done {
		return "", errFinished
	}
	s, k := p.store, p.claim.key
	path = s.published(k, extCapture)
	err = s.publishCapture(k)
	p.finish()
	if err != nil {
		return "", fmt.Errorf("cannot publish %q: %w", path, err)
	}
	if compress {
		s.queueCompression(k)
	}
	return path, nil
}

func (s *Store) publishCapture(k key) error {
	if err := syncPath(s.hidden(k, extCapture)); err != nil {
		return err
	}
	return renameSynced(s.hidden(k, extCapture), s.published(k, extCapture))
}

// PublishIncident publishes the capture, and then the document as its JSON file.
// If the document finds no room, a short one that says so takes its place.
func (p *Pending) PublishIncident(document []byte) (pcapng, json string, err error) {
	if p.done {
		return "", "", errFinished
	}
	defer p.finish()
	s, k := p.store, p.claim.key
	pcapng, json = s.published(k, extCapture), s.published(k, extJSON)
	// A whole JSON file tells recovery that the capture is whole.
	if err := syncPath(p.Path()); err != nil {
		return "", "", fmt.Errorf("cannot publish %q: %w", pcapng, err)
	}
	if err = s.grow(p.claim, sizeOf(p.Path())+int64(len(document))); err == nil {
		err = writeSynced(s.hidden(k, extJSON), document)
	}
	if err != nil {
		s.log.Warn("an incident's JSON file is cut down to its verdict", "id", k.id, "error", err)
		err = writeSynced(s.hidden(k, extJSON), abridged(k, document))
	}
	// Even without its JSON file the capture is worth keeping.
	if err = cmp.Or(s.publishCapture(k), err); err == nil {
		err = renameSynced(s.hidden(k, extJSON), json)
	}
	if err != nil {
		return "", "", fmt.Errorf("cannot publish %q: %w", json, err)
	}
	return pcapng, json, nil
}
