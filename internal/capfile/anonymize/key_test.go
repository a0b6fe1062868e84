package anonymize

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAKeyIsTheSameHoweverItWasSaved(t *testing.T) {
	key := RandomKey()
	written := string(key.secret)
	utf16 := func(order unicode.Endianness) string {
		return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(written + "\r\n"))
	}
	for _, saved := range []string{
		written, written + "\n", written + "\r\n\r\n", "\ufeff" + written + "\r\n", "  " + written + "\u00a0\r", written + "\r\n\x1a",
		written[:40] + "\r\n" + written[40:], strings.ToUpper(written), utf16(unicode.LittleEndian), utf16(unicode.BigEndian),
	} {
		if got, err := parseKey([]byte(saved)); err != nil || got.ID() != key.ID() {
			t.Errorf("%q gives %q, %v", saved, got.secret, err)
		}
	}
	random := "\x8f\x00\r\n\xc1 random bytes \x01\xfe\n"
	if got, err := parseKey([]byte(random)); err != nil || string(got.secret) != random {
		t.Errorf("random bytes give %q, %v", got.secret, err)
	}
	for saved, problem := range map[string]string{
		"": "is empty", "\ufeff\r\n": "is empty", "secret" + strings.Repeat("\n", 20): "has 6 characters", strings.Repeat(written, 100): "larger than",
		utf16(unicode.LittleEndian)[2:]: "byte-order mark", strings.Repeat("\x00", 32): "neither random bytes",
	} {
		if _, err := parseKey([]byte(saved)); err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("%q gives %v", saved, err)
		}
	}
}

func TestRunsThatStartTogetherMakeOneKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	var ids [8]string
	var created [8]bool
	var runs sync.WaitGroup
	for i := range ids {
		runs.Go(func() {
			key, made, err := OpenKey(path)
			if ids[i], created[i] = key.ID(), made; err != nil {
				t.Error(err)
			}
		})
	}
	runs.Wait()
	makers := 0
	for i := range ids {
		if created[i] {
			makers++
		}
		if ids[i] != must(readKey(path)).ID() {
			t.Errorf("the runs have the keys %s", ids)
		}
	}
	if mode := must(os.Stat(path)).Mode(); makers != 1 || len(must(os.ReadDir(filepath.Dir(path)))) != 1 || mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("%d runs made a key, of mode %s", makers, mode)
	}
}
