package store

import (
	"cmp"
	"encoding/json"
	"os"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/durable"
)

// recoverAll finishes or removes what a crash left behind. It is safe to interrupt it and run it again.
func (s *Store) recoverAll() {
	v := s.survey()
	for _, it := range v.incidents.items {
		if !exists(s.published(it.key, extJSON)) {
			v.unfinished[it.key] = 0
		}
	}
	for k := range v.unfinished {
		var err error
		if k.incident {
			err = s.recoverIncident(k)
		} else if err = s.finishOrUndoCompression(k); err == nil {
			err = s.recoverCapture(k)
		}
		if err != nil {
			s.log.Warn("cannot recover an unfinished file; the next start tries again", "policy", k.policy, "id", k.id, "error", err)
		}
	}
}

// recoverCapture publishes the whole blocks of an unfinished capture, if there is one.
func (s *Store) recoverCapture(k key) error {
	path := s.hidden(k, extCapture)
	info := regular(path)
	if info == nil || exists(s.published(k, extCapture)) {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // only read from
	end, frames, err := capfile.WholeBlocks(file)
	if err != nil {
		return err
	}
	if frames == 0 && (!k.incident || end == 0) { // An incident's title tells what fired.
		return remove(path)
	}
	if end < info.Size() {
		if err := cmp.Or(os.Truncate(path, end), os.Chtimes(path, time.Time{}, info.ModTime())); err != nil {
			return err
		}
	}
	if err := s.publishCapture(k); err != nil {
		return err
	}
	s.log.Warn("recovered an unfinished file", "path", s.published(k, extCapture), "frames", frames, "trimmed_bytes", info.Size()-end)
	return nil
}

func (s *Store) recoverIncident(k key) error {
	path := s.hidden(k, extJSON)
	described := false
	if regular(path) != nil {
		document, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		described = json.Valid(document)
	}
	if err := s.recoverCapture(k); err != nil {
		return err
	}
	if regular(s.published(k, extCapture)) == nil || exists(s.published(k, extJSON)) {
		return remove(path)
	}
	if !described {
		if err := writeSynced(path, s.describeUnfinished(k)); err != nil {
			return err
		}
	}
	return durable.Rename(path, s.published(k, extJSON))
}
