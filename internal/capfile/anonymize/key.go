package anonymize

import (
	"bytes"
	"cmp"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rocecap/rocecap/internal/capfile/durable"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	shortestKey    = 16
	longestKeyFile = 4096
)

// Key decides every stand-in. Whoever has it can work out the real addresses.
type Key struct{ secret []byte }

// RandomKey returns a new key. Its secret is the text of a key file.
func RandomKey() Key {
	var random [32]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return Key{hex.AppendEncode(nil, random[:])}
}

// derive returns a key for one purpose, which tells nothing of those for others.
func (k Key) derive(purpose string) [32]byte {
	derived, _ := hkdf.Key(sha256.New, k.secret, []byte("rocecap anonymize 1"), purpose, 32) // The length is allowed.
	return [32]byte(derived)
}

// ID shows whether two files were made with one key.
func (k Key) ID() string {
	id := k.derive("id")
	return hex.EncodeToString(id[:4])
}

// OpenKey reads a key file, or makes one if there is none.
func OpenKey(path string) (key Key, created bool, err error) {
	if key, err = readKey(path); !errors.Is(err, fs.ErrNotExist) {
		return key, false, err
	}
	key = RandomKey()
	switch err = saveKey(path, key); {
	case errors.Is(err, fs.ErrExist): // The other end's run was faster.
		key, err = readKey(path)
		return key, false, err
	case err != nil:
		return Key{}, false, fmt.Errorf("cannot create the key file %s: %w", text.Line(path), cause(err))
	}
	return key, true, nil
}

// saveKey never replaces a file, and lets nobody read half a key.
func saveKey(path string, key Key) error {
	draft := path + "." + rand.Text()
	if err := durable.Write(draft, durable.Bytes(fmt.Appendf(nil, "%s\n", key.secret))); err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft) }() // It is gone already after a rename.
	if err := os.Link(draft, path); err != nil {
		if errors.Is(err, fs.ErrExist) {
			return err
		}
		return durable.Rename(draft, path) // The file system has no links.
	}
	_ = durable.Sync(filepath.Dir(path)) // Windows cannot.
	return nil
}

func readKey(path string) (Key, error) {
	var content []byte
	file, err := os.Open(path)
	if err == nil {
		content, err = io.ReadAll(io.LimitReader(file, longestKeyFile+1))
		err = cmp.Or(err, file.Close())
	}
	if err != nil {
		return Key{}, fmt.Errorf("cannot read the key file %s: %w", text.Line(path), cause(err))
	}
	key, err := parseKey(content)
	if err != nil {
		return Key{}, fmt.Errorf("the key file %s %w: copy the other end's again, or name a file that does not exist to get a new key", text.Line(path), err)
	}
	return key, nil
}

func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// parseKey takes text without what an editor or a mail may have changed in it, and random bytes as they are.
func parseKey(content []byte) (Key, error) {
	if len(content) > longestKeyFile {
		return Key{}, fmt.Errorf("is larger than %s, so it is no key", text.Size(longestKeyFile))
	}
	secret := content
	if written, ok := asText(content); ok {
		secret = []byte(written)
	} else if bytes.Count(content, []byte{0}) > len(content)/4 {
		return Key{}, errors.New("is neither random bytes nor text in UTF-8, or in UTF-16 with a byte-order mark")
	}
	switch {
	case len(secret) == 0:
		return Key{}, errors.New("is empty")
	case len(secret) < shortestKey:
		return Key{}, fmt.Errorf("has %s, and a key needs at least %d", text.Count(len(secret), "character"), shortestKey)
	}
	return Key{secret}, nil
}

func asText(content []byte) (string, bool) {
	decoded, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), content)
	// Ctrl-Z ends a file that DOS's copy has made.
	written := strings.Join(strings.Fields(strings.ReplaceAll(strings.TrimRight(string(decoded), "\x1a"), "\ufeff", "")), "")
	if lower := strings.ToLower(written); strings.Trim(lower, "0123456789abcdef") == "" {
		written = lower
	}
	return written, err == nil && utf8.ValidString(written) && !strings.ContainsFunc(written, unicode.IsControl)
}
