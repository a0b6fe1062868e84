package html

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze"
)

// captureStarts are the first bytes of pcapng, of pcap's variants in both byte orders, and of gzip and zstd.
var captureStarts = []string{
	"\n\r\r\n", "\xa1\xb2", "\xd4\xc3\xb2\xa1", "\x4d\x3c\xb2\xa1", "\x34\xcd\xb2\xa1", "\x1f\x8b", "\x28\xb5\x2f\xfd",
}

// CheckPath refuses a path for the page if the file there starts like a capture, sound or not.
func CheckPath(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil // There is no file, or it is a pipe, which would block.
	}
	file, err := os.Open(path)
	if err != nil {
		return nil // Save reports what cannot be opened.
	}
	defer func() { _ = file.Close() }() // only read from
	var head [4]byte
	n, _ := io.ReadFull(file, head[:])
	if slices.ContainsFunc(captureStarts, func(start string) bool { return strings.HasPrefix(string(head[:n]), start) }) {
		return fmt.Errorf("--html would overwrite %q, which looks like a capture: give the page a name of its own", path)
	}
	return nil
}

// Save writes the page to a file that is private, as the capture is.
func Save(path string, r *analyze.Report) error { return SaveWith(path, r, Preface{}) }

// SaveWith is Save with a preface.
func SaveWith(path string, r *analyze.Report, preface Preface) error {
	return savePage(path, func(w io.Writer) error { return WriteWith(w, r, preface) })
}

func savePage(path string, write func(io.Writer) error) error {
	var page bytes.Buffer
	if err := write(&page); err != nil {
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o600); err != nil {
		return fmt.Errorf("cannot save the report (%w): choose a folder that can be written and has room", err)
	}
	return nil
}
