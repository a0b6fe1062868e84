// Package capfile reads and writes capture files: pcapng and classic pcap, plain or
// compressed, one or several merged by time. docs/files.md describes what they hold.
package capfile

import (
	"fmt"
	"path/filepath"
	"strings"
)

// Format is a capture file format.
type Format uint8

// The formats.
const (
	Pcapng Format = iota
	Pcap
)

// ParseFormat reads "pcapng" or "pcap".
func ParseFormat(text string) (Format, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "pcapng":
		return Pcapng, nil
	case "pcap":
		return Pcap, nil
	}
	return 0, fmt.Errorf("%q is not a file format: use pcapng or pcap", text)
}

// FormatOf returns Pcap for a name that ends in .pcap, and otherwise Pcapng.
func FormatOf(path string) Format {
	if strings.EqualFold(filepath.Ext(path), ".pcap") {
		return Pcap
	}
	return Pcapng
}

// String returns the form that ParseFormat reads.
func (f Format) String() string {
	if f == Pcap {
		return "pcap"
	}
	return "pcapng"
}
