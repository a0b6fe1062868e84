package store

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// The journal is files of JSON lines in the state folder, each a series of zstd frames. It is a stored format.
const (
	journalPrefix, journalExt = "journal-", ".jsonl.zst"
	// The journal takes at most mostJournal bytes, and at most the budget over journalShare, in about journalFiles files.
	mostJournal  = 64 << 20
	journalShare = 20
	journalFiles = 8
	qpsPerFrame  = 512
)

// journalLine is a QP as it was after a change, or else the start of a daemon.
type journalLine struct {
	Started time.Time `json:"started,omitzero"`
	*packet.QP
}

// Journal writes QPs to the store. It belongs to one goroutine.
type Journal struct {
	store *Store
	// started is zero once it is on disk.
	started time.Time
	// path is the file that is growing, or "", and size is its size.
	path string
	size int64
}

// Journal returns a writer that makes no file until it has a QP.
func (s *Store) Journal() *Journal { return &Journal{store: s, started: time.Now().UTC()} }

// Append writes QPs that have changed, and returns how many it could not.
func (j *Journal) Append(qps []packet.QP) (lost int, failure error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<17))
	if err != nil {
		return len(qps), err
	}
	var lines bytes.Buffer
	for chunk := range slices.Chunk(qps, qpsPerFrame) {
		lines.Reset()
		out := json.NewEncoder(&lines)
		var err error
		if !j.started.IsZero() {
			err = out.Encode(journalLine{Started: j.started})
		}
		for i := range chunk {
			err = cmp.Or(err, out.Encode(journalLine{QP: &chunk[i]}))
		}
		if err == nil {
			err = j.write(encoder.EncodeAll(lines.Bytes(), nil))
		}
		if err != nil {
			lost, failure = lost+len(chunk), err
		} else {
			j.started = time.Time{}
		}
	}
	return lost, failure
}

func (j *Journal) write(frame []byte) error {
	s, size := j.store, int64(len(frame))
	s.mu.Lock()
	limit := min(mostJournal, cmp.Or(s.budget, journalShare*mostJournal)/journalShare)
	c := s.hold(key{policy: stateFolder, id: journalPrefix}, writing)
	s.mu.Unlock()
	if j.path == "" || j.size+size > limit/journalFiles {
		j.path, j.size = s.StatePath(journalPrefix+time.Now().UTC().Format(timeLayout)+journalExt), 0
	}
	freed := trimJournal(s.directory, limit-size)
	s.mu.Lock()
	s.other, s.taken = max(s.other-freed, 0), s.taken-freed
	s.mu.Unlock()

	var written int
	err := s.grow(c, size)
	if size > limit {
		err = fmt.Errorf("%w: the journal may take a twentieth of disk_budget", ErrNoRoom)
	}
	if err == nil {
		written, err = appendFile(j.path, frame)
	}
	if j.size += int64(written); err != nil && written > 0 {
		j.path = "" // Nothing can be read past a torn frame.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.other += int64(written)
	s.drop(c)
	return err
}

func appendFile(path string, data []byte) (int, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return 0, fmt.Errorf("%q is not a plain file", path)
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	n, err := f.Write(data)
	return n, errors.Join(err, f.Sync(), f.Close())
}

// journalPaths returns the files, oldest first.
func journalPaths(directory string) (paths []string, err error) {
	entries, err := os.ReadDir(filepath.Join(directory, stateFolder))
	for _, e := range entries {
		if e.Type().IsRegular() && strings.HasPrefix(e.Name(), journalPrefix) && strings.HasSuffix(e.Name(), journalExt) {
			paths = append(paths, filepath.Join(directory, stateFolder, e.Name()))
		}
	}
	return paths, err
}

func startOf(path string) time.Time {
	return TimeOfID(strings.TrimPrefix(filepath.Base(path), journalPrefix))
}

// trimJournal deletes the oldest files until the rest fit.
func trimJournal(directory string, room int64) (freed int64) {
	paths, _ := journalPaths(directory) // The write that follows tells what is wrong with the folder.
	for _, path := range slices.Backward(paths) {
		size := sizeOf(path)
		if room -= size; room < 0 && os.Remove(path) == nil {
			freed += size
		}
	}
	return freed
}

// ReadJournal adds to past what a directory's journal says of the time since then. The notes tell what it lacks.
func ReadJournal(directory string, past *qp.Past) (notes []string, err error) {
	paths, err := journalPaths(directory)
	if err != nil {
		return nil, err
	}
	if len(paths) > 0 && startOf(paths[0]).After(past.Since) {
		notes = append(notes, "the journal begins at "+text.Stamp(startOf(paths[0])))
	}
	for i, path := range paths {
		// An early file still has the settings of the QPs that lived on.
		early := i+1 < len(paths) && startOf(paths[i+1]).Before(past.Since)
		switch err := readJournalFile(path, past, early); {
		case errors.Is(err, fs.ErrPermission):
			return nil, err
		case early:
			past.Reach(startOf(paths[i+1]))
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			notes = append(notes, fmt.Sprintf("QPs may be missing, as %q cannot be read to its end: %v", path, err))
		}
	}
	return notes, nil
}

func readJournalFile(path string, past *qp.Past, early bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // only read from
	decoder, err := zstd.NewReader(f, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	if err != nil {
		return err
	}
	defer decoder.Close()
	lines := bufio.NewScanner(decoder)
	for lines.Scan() {
		var line journalLine
		text := lines.Bytes()
		// Of a QP that went too early only the name matters, which comes first. Decoding the rest is most of the work.
		if name, rest, _ := bytes.Cut(text, []byte(`,"type":`)); early && bytes.Contains(rest, []byte(`,"destroyed":`)) {
			text, line.QP = slices.Concat(name, []byte("}")), &packet.QP{Destroyed: past.Since.Add(-1)}
		}
		switch err := json.Unmarshal(text, &line); {
		case err != nil:
			return cmp.Or(lines.Err(), err)
		case line.QP != nil:
			past.Add(line.QP)
		default:
			past.Restart(line.Started)
		}
	}
	return lines.Err()
}
