package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxDocument is the most of a JSON file that a listing reads.
const maxDocument = 256 << 20

// Listed is an incident in a listing. Its JSON form is that of incidents --json.
type Listed struct {
	ID     string    `json:"id"`
	Policy string    `json:"policy"`
	Time   time.Time `json:"time"`
	// Trigger is the first trigger's kind and name.
	Trigger  string `json:"trigger"`
	Verdict  string `json:"verdict"`
	Severity string `json:"severity"`
	// Cause is that of the verdict, if the evidence shows one.
	Cause string `json:"cause,omitempty"`
	// Path is the capture's, and empty if that is gone.
	Path       string `json:"path"`
	JSONPath   string `json:"json_path"`
	Unfinished bool   `json:"unfinished,omitempty"`
}

// Incidents lists the incidents under a directory, oldest first, with those copied
// from elsewhere. It needs no lock. A damaged JSON file is listed as such.
func Incidents(directory string) ([]Listed, error) {
	return described(IncidentFiles(directory))
}

// IncidentFiles is Incidents by the names alone, so it opens no file. Time is that of the ID.
func IncidentFiles(directory string) ([]Listed, error) {
	return incidents(directory, func(key, fs.DirEntry) bool { return true })
}

// WrittenSince lists the incidents that this store has published since that time.
func (s *Store) WrittenSince(since time.Time) ([]Listed, error) {
	return described(incidents(s.directory, func(folder key, entry fs.DirEntry) bool {
		info, err := entry.Info()
		_, _, ours := s.owns(folder, entry.Name())
		return ours && err == nil && !info.ModTime().Before(since)
	}))
}

func incidents(directory string, wanted func(folder key, file fs.DirEntry) bool) ([]Listed, error) {
	policies, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	// The directory may be a policy's folder, its incidents, or a copy of those.
	absolute, _ := filepath.Abs(directory) // It only gives the policy's name.
	folders := map[string]string{filepath.Join(directory, incidentFolder): filepath.Base(absolute), directory: ""}
	if filepath.Base(absolute) == incidentFolder {
		folders[directory] = filepath.Base(filepath.Dir(absolute))
	}
	for _, policy := range policies {
		if policy.IsDir() && policy.Name()[0] != '.' && policy.Name() != "lost+found" {
			folders[filepath.Join(directory, policy.Name(), incidentFolder)] = policy.Name()
		}
	}
	var all []Listed
	for folder, policy := range folders {
		if info, err := os.Lstat(folder); folder != directory && (errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir()) {
			continue
		}
		entries, err := os.ReadDir(folder)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			id, isJSON := strings.CutSuffix(entry.Name(), extJSON)
			if !isJSON || TimeOfID(id).IsZero() || !entry.Type().IsRegular() || !wanted(key{policy: policy, incident: true}, entry) {
				continue
			}
			listed := Listed{ID: id, Policy: policy, Time: TimeOfID(id), JSONPath: filepath.Join(folder, entry.Name())}
			if path := filepath.Join(folder, id+extCapture); exists(path) {
				listed.Path = path
			}
			all = append(all, listed)
		}
	}
	slices.SortFunc(all, oldestFirst)
	return all, nil
}

func oldestFirst(a, b Listed) int {
	return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Policy, b.Policy))
}

// described fills in what the JSON files say.
func described(named []Listed, err error) (all []Listed, _ error) {
	if err != nil {
		return nil, err
	}
	for _, name := range named {
		if listed, err := describe(name); err == nil {
			all = append(all, listed)
		} else if !errors.Is(err, fs.ErrNotExist) { // the daemon may just have deleted it
			return nil, err
		}
	}
	slices.SortFunc(all, oldestFirst)
	return all, nil
}

func describe(listed Listed) (Listed, error) {
	file, err := os.Open(listed.JSONPath)
	if err != nil {
		return Listed{}, err
	}
	defer func() { _ = file.Close() }() // only read from
	var about summary
	if err := json.NewDecoder(io.LimitReader(file, maxDocument)).Decode(&about); err != nil {
		listed.Verdict = fmt.Sprintf("Its JSON file is damaged (%v): run rocecap analyze on the capture.", err)
		return listed, nil
	}
	listed.Time = cmp.Or(about.Time, listed.Time).UTC()
	listed.Trigger = strings.Join(slices.Compact(strings.Fields(about.Trigger.Kind+" "+about.Trigger.Name)), " ")
	listed.Verdict, listed.Severity, listed.Cause, listed.Unfinished = about.Verdict, about.Severity, about.Cause, about.Unfinished
	return listed, nil
}
