package store

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/durable"
)

// noteRoom is reserved with each incident, so that at least a short JSON file fits.
const noteRoom = 1024

// reserveStep is the most that ReserveAhead asks for beyond the need.
const reserveStep = 256 << 10

// Pending is a file that is not complete yet. It belongs to one goroutine, which publishes or discards it once.
type Pending struct {
	store    *Store
	claim    *claim
	reserved int64
	held     handles
}

// Begin names a routine file.
func (s *Store) Begin(policy string, start time.Time) (*Pending, error) {
	return s.begin(key{policy: policy}, start)
}

// BeginIncident names an incident's capture by another host's ID. If that is empty, invalid, taken or too far
// off in time, the incident gets its own.
func (s *Store) BeginIncident(policy, id string, at time.Time) (*Pending, error) {
	return s.begin(key{policy: policy, id: id, incident: true}, at)
}

func (s *Store) begin(k key, at time.Time) (*Pending, error) {
	if err := s.makeFolders(k); err != nil {
		return nil, err
	}
	s.quickScan()
	if IsID(k.id) && TimeOfID(k.id).Sub(at).Abs() <= maxForeignSkew {
		if p := s.claimUnused(k); p != nil {
			if err := s.mark(k); err != nil {
				p.Discard()
				return nil, cannotUse(s.directory, err)
			}
			return p, nil
		}
	}
	for ; ; at = at.Add(time.Nanosecond) {
		k.id = s.identity.id(k, at.UTC().Format(timeLayout))
		if p := s.claimUnused(k); p != nil {
			return p, nil
		}
	}
}

func (s *Store) hasFiles(k key) bool {
	return slices.ContainsFunc(k.extensions(), func(ext string) bool { return exists(s.hidden(k, ext)) || exists(s.published(k, ext)) })
}

// claimUnused returns nil if the key is taken, as it can be after the clock was set back.
func (s *Store) claimUnused(k key) *Pending {
	if s.hasFiles(k) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, found := s.listOf(k).find(k); found || s.claims[k] != nil {
		return nil
	}
	c := s.hold(k, writing)
	c.growing = s.hidden(k, extCapture)
	return &Pending{store: s, claim: c}
}

// Path returns the dot name to write to.
func (p *Pending) Path() string { return p.claim.growing }

// ID returns the published name, without its extension.
func (p *Pending) ID() string { return p.claim.id }

// Create starts the capture, with room for size bytes. On an error the file is discarded.
func (p *Pending) Create(h capfile.Header, size int64) (w *capfile.Writer, err error) {
	if err = p.ReserveAhead(size); err == nil {
		w, err = capfile.Create(p.Path(), capfile.Pcapng, h)
	}
	if err == nil {
		if p.held, err = openHandles(p.Path()); err != nil {
			_ = w.Discard() // The file has gone already.
		}
	}
	if err != nil {
		p.Discard()
		return nil, err
	}
	return w, nil
}

// ReserveAhead makes room for the file to grow to total bytes, or returns ErrNoRoom. It asks for extra, so that most
// calls need no lock, and for less extra each time that is refused. Publishing a routine file can end the lack, since
// it may then be deleted.
func (p *Pending) ReserveAhead(total int64) (err error) {
	for extra := min(reserveStep, total/8); total > p.reserved; extra /= 8 {
		if err = p.reserve(total + extra); extra < 8<<10 {
			break
		}
	}
	return err
}

func (p *Pending) reserve(total int64) error {
	claimed := total
	if p.claim.incident {
		claimed += noteRoom
	}
	err := p.store.grow(p.claim, claimed)
	if err == nil {
		p.reserved = total
	}
	return err
}

// Discard deletes the file.
func (p *Pending) Discard() {
	if err := remove(p.Path()); err != nil {
		p.store.warn("cannot delete an unfinished file", err)
	}
	p.release()
}

func (p *Pending) release() {
	p.held.close()
	p.store.release(p.claim)
}

// Publish syncs a routine file and gives it its name. If it is compressed later,
// that name gains ".zst". After an error other than ErrLost, the file stays for the
// next start to recover.
func (p *Pending) Publish(compress bool) (path string, err error) {
	s, k := p.store, p.claim.key
	path = s.published(k, extCapture)
	err = p.inPlace(func() error { return s.publishCapture(k) })
	p.release()
	if err != nil {
		return "", fmt.Errorf("cannot publish %q: %w", path, err)
	}
	if compress {
		s.queueCompression(k)
	}
	return path, nil
}

func (s *Store) publishCapture(k key) error {
	if err := durable.Sync(s.hidden(k, extCapture)); err != nil {
		return err
	}
	return durable.Rename(s.hidden(k, extCapture), s.published(k, extCapture))
}

// PublishIncident publishes the capture, and then the document as its JSON file.
// If the document finds no room, a short one that says so takes its place.
func (p *Pending) PublishIncident(document []byte) (pcapng, json string, err error) {
	defer p.release()
	pcapng, json = p.store.published(p.claim.key, extCapture), p.store.published(p.claim.key, extJSON)
	if err := p.inPlace(func() error { return p.publishPair(document) }); err != nil {
		return "", "", fmt.Errorf("cannot publish %q: %w", json, err)
	}
	return pcapng, json, nil
}

func (p *Pending) publishPair(document []byte) (err error) {
	s, k := p.store, p.claim.key
	// A whole JSON file tells recovery that the capture is whole.
	if err := durable.Sync(p.Path()); err != nil {
		return err
	}
	if err = s.grow(p.claim, sizeOf(p.Path())+int64(len(document))); err == nil {
		err = writeSynced(s.hidden(k, extJSON), document)
	}
	if err != nil {
		s.log.Warn("an incident's JSON file is cut down to its verdict", "id", k.id, "error", err)
		err = writeSynced(s.hidden(k, extJSON), abridged(k, document))
	}
	// Even without its JSON file the capture is worth keeping.
	if err = cmp.Or(s.publishCapture(k), err); err != nil {
		return err
	}
	return durable.Rename(s.hidden(k, extJSON), s.published(k, extJSON))
}
