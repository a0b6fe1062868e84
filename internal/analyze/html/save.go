package report

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/diagnosis"
)

// captureStarts are the first bytes of pcapng, of pcap's variants in both byte orders, and of gzip and zstd.
var captureStarts = []string{
	"\n\r\r\n", "\xa1\xb2", "\xd4\xc3\xb2\xa1", "\x4d\x3c\xb2\xa1", "\x34\xcd\xb2\xa1", "\x1f\x8b", "\x28\xb5\x2f\xfd",
}

// WouldReplaceCapture reports whether path is a file that starts like a capture, sound or not.
func WouldReplaceCapture(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false // reading a pipe would block
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }() // only read from
	var head [4]byte
	n, _ := io.ReadFull(file, head[:])
	return slices.ContainsFunc(captureStarts, func(start string) bool { return strings.HasPrefix(string(head[:n]), start) })
}

// Save writes the page to a file that is private, as the capture is.
func Save(path string, r *diagnosis.Report) error {
	var page bytes.Buffer
	if err := Write(&page, r); err != nil {
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o600); err != nil {
		return fmt.Errorf("cannot save the report (%w): choose a folder that can be written and has room", err)
	}
	return nil
}
