package store

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
)

// The layout is a stored format.
const (
	incidentFolder = capfile.IncidentFolder
	stateFolder    = capfile.StateFolder
	identityFile   = "identity"
	pidFile        = "pid"

	timeLayout = capfile.IDTimeLayout
	tagBytes   = 4
	idLength   = len(timeLayout) + 1 + 2*tagBytes

	extCapture = ".pcapng"
	extZstd    = ".pcapng.zst"
	extJSON    = ".json"
	// extSwap marks, under a dot name, that a compressed file is replacing its original.
	extSwap = ".swap"
)

// key names a routine file or an incident's pair of files.
type key struct {
	id, policy string
	incident   bool
}

func (k key) compare(other key) int {
	return cmp.Or(strings.Compare(k.id, other.id), strings.Compare(k.policy, other.policy))
}

// extensions are those of the published files, in the order in which they appear.
func (k key) extensions() []string {
	if k.incident {
		return []string{extCapture, extJSON}
	}
	return []string{extCapture, extZstd}
}

func (s *Store) folder(k key) string {
	if k.incident {
		return filepath.Join(s.directory, k.policy, incidentFolder)
	}
	return filepath.Join(s.directory, k.policy)
}

func (s *Store) published(k key, ext string) string { return filepath.Join(s.folder(k), k.id+ext) }
func (s *Store) hidden(k key, ext string) string    { return filepath.Join(s.folder(k), "."+k.id+ext) }

// identity is a directory's random name. An ID ends in a hash of it, the folder
// and the time. That tells the store's own files from others with similar
// names, and needs no index that a crash could leave out of date.
type identity string

func newIdentity() identity { return identity(rand.Text()) }

// Node is a public name for the directory, which tells apart daemons with one host name.
func (s *Store) Node() string {
	sum := sha256.Sum256([]byte(s.identity))
	return hex.EncodeToString(sum[:2*tagBytes])
}

func (i identity) id(k key, stamp string) string {
	folder := k.policy
	if k.incident {
		folder += "/" + incidentFolder
	}
	sum := sha256.Sum256([]byte(string(i) + "/" + folder + "/" + stamp))
	return stamp + "-" + hex.EncodeToString(sum[:tagBytes])
}

// owns returns the key of a file in the given folder, if the store named it.
func (s *Store) owns(folder key, name string) (k key, hidden, ok bool) {
	name, hidden = strings.CutPrefix(name, ".")
	if folder.policy == "" || len(name) <= idLength {
		return key{}, false, false
	}
	k = folder
	k.id = name[:idLength]
	ext := name[idLength:]
	known := slices.Contains(k.extensions(), ext) || hidden && !k.incident && ext == extSwap
	return k, hidden, known && (k.id == s.identity.id(k, name[:len(timeLayout)]) || s.isForeign(k))
}

// TimeOfID returns the time that an ID starts with, or the zero time.
func TimeOfID(id string) time.Time {
	t, _ := time.Parse(timeLayout, id[:min(len(id), len(timeLayout))])
	return t
}
