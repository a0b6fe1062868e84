package text

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestLine(t *testing.T) {
	for _, c := range []struct {
		text, want string
		width      int
	}{
		{`a "b" \c`, `a "b" \c`, 8},
		{"網e\u0301\ufffd", "網e\u0301\ufffd", 4},
		{"\x1b[2J\n\t\x7f", `\x1b[2J\n\t\x7f`, 15},
		{"\u202e\u2028\u009b\xff", `\u202e\u2028\u009b\xff`, 22},
	} {
		if got := Line(c.text); got != c.want || Line(got) != got || Width(c.text) != c.width {
			t.Errorf("%q: got %q, %d wide", c.text, got, Width(c.text))
		}
	}
	if got := Quote(strings.Repeat("é", 65)); got != `"`+strings.Repeat("é", 64)+`..."` {
		t.Errorf("got %s", got)
	}
}

func TestReadFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	read := func(content string) (string, error) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadFile(path, 10)
	}
	for _, content := range []string{
		"a\né", "\ufeffa\r\né", "a\ré", "a\n\ufeffé", "\xff\xfea\x00\r\x00\n\x00\xe9\x00", "\xfe\xff\x00a\x00\n\x00\xe9",
	} {
		if got, err := read(content); got != "a\né" || err != nil {
			t.Errorf("%q: got %q, %v", content, got, err)
		}
	}
	for content, message := range map[string]string{"12345678901": "limit of 10 B", "ab\x00": "not a text", "a\x00\n\x00": "UTF-16 with a byte-order mark"} {
		if _, err := read(content); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("%q: got %v", content, err)
		}
	}
}

func TestEndlessFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no /dev/zero")
	}
	if _, err := ReadFile("/dev/zero", 1<<20); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("got %v", err)
	}
}
