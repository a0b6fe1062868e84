package packet

import (
	"fmt"
	"strconv"
	"strings"
)

// Snap says how much of each frame to keep: SnapFull, SnapHeaders, or a
// positive number of bytes. CM messages are always kept whole.
type Snap int32

const (
	// SnapFull keeps whole frames.
	SnapFull Snap = 0
	// SnapHeaders keeps everything through the last transport header, and no payload.
	SnapHeaders Snap = -1
)

// MaxLength is the longest frame that libpcap reads from a file.
const MaxLength = 262144

// ParseSnap reads "full", "headers" or a decimal number of bytes. As in
// tcpdump, 0 means full.
func ParseSnap(text string) (Snap, error) {
	word := strings.ToLower(strings.TrimSpace(text))
	switch word {
	case "full":
		return SnapFull, nil
	case "headers":
		return SnapHeaders, nil
	}
	n, err := strconv.ParseUint(word, 10, 31)
	if err != nil || n > MaxLength {
		return 0, fmt.Errorf("%q is not a snap length: use full, headers, or a number of bytes up to %d", text, MaxLength)
	}
	return Snap(n), nil
}

// String returns the form that ParseSnap reads.
func (s Snap) String() string {
	switch s {
	case SnapFull:
		return "full"
	case SnapHeaders:
		return "headers"
	default:
		return strconv.Itoa(int(s))
	}
}
