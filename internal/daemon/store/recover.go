package store

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"
)

// recoverAll can itself be killed at any point, and run again.
func (s *Store) recoverAll() {
	v := s.survey()
	for _, it := range v.incidents.items {
		if !exists(s.published(it.key, extJSON)) {
			v.unfinished[it.key] = 0
		}
	}
	for k := range v.unfinished {
		recoverOne := s.recoverRoutine
		if k.incident {
			recoverOne = s.recoverIncident
		}
		if err := recoverOne(k); err != nil {
			s.log.Warn("cannot recover an unfinished file; the next start tries again", "policy", k.policy, "id", k.id, "error", err)
		}
	}
}

func (s *Store) recoverRoutine(k key) error {
	if err := s.settleCompression(k); err != nil {
		return err
	}
	return s.recoverCapture(k, false)
}

// recoverCapture publishes the whole blocks of an unfinished capture, if there is one.
func (s *Store) recoverCapture(k key, evenEmpty bool) error {
	path := s.hidden(k, extCapture)
	info := regular(path)
	if info == nil || exists(s.published(k, extCapture)) {
		return nil
	}
	end, frames, err := wholeBlocks(path)
	if err != nil {
		return err
	}
	if frames == 0 && (!evenEmpty || end == 0) {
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
	if err := s.recoverCapture(k, described); err != nil {
		return err
	}
	if regular(s.published(k, extCapture)) == nil || exists(s.published(k, extJSON)) {
		return remove(path)
	}
	if !described {
		if err := writeSynced(path, unfinished(k, s.published(k, extCapture))); err != nil {
			return err
		}
	}
	return renameSynced(path, s.published(k, extJSON))
}

// wholeBlocks returns where the last sound block of one of rocecap's pcapng files
// ends. Both of a block's lengths must agree: after a power cut, a file can end in zeros.
func wholeBlocks(path string) (end int64, frames int, err error) {
	const section, packet, smallest = 0x0a0d0d0a, 6, 12
	file, err := os.Open(path)
	if err != nil {
		return 0, 0, err
	}
	defer func() { _ = file.Close() }() // only read from
	in := bufio.NewReaderSize(file, 1<<20)
	var word [8]byte
	for {
		if _, err = io.ReadFull(in, word[:]); err != nil {
			break
		}
		kind, length := binary.LittleEndian.Uint32(word[:]), binary.LittleEndian.Uint32(word[4:])
		if length < smallest || length%4 != 0 || length > 1<<30 || end == 0 && kind != section {
			break
		}
		if _, err = in.Discard(int(length - smallest)); err != nil {
			break
		}
		if _, err = io.ReadFull(in, word[:4]); err != nil || binary.LittleEndian.Uint32(word[:]) != length {
			break
		}
		end += int64(length)
		if kind == packet {
			frames++
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return end, frames, err
}
