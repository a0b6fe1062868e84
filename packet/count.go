package packet

import (
	"encoding/json"
	"strconv"
)

// Count is a number of frames that a source may be unable to know. The zero value is unknown, so a count that nobody
// set is never reported as "none lost".
type Count struct {
	// N is meaningful only if Known.
	N     uint64
	Known bool
}

// Exactly returns the known count n.
func Exactly(n uint64) Count { return Count{N: n, Known: true} }

// Plus returns the sum, which is unknown if either part is.
func (c Count) Plus(other Count) Count {
	if !c.Known || !other.Known {
		return Count{}
	}
	return Exactly(c.N + other.N)
}

// String returns the number in decimal, or "unknown".
func (c Count) String() string {
	if !c.Known {
		return "unknown"
	}
	return strconv.FormatUint(c.N, 10)
}

// MarshalJSON writes the number, or null.
func (c Count) MarshalJSON() ([]byte, error) {
	if !c.Known {
		return []byte("null"), nil
	}
	return strconv.AppendUint(nil, c.N, 10), nil
}

// UnmarshalJSON reads a number, or null.
func (c *Count) UnmarshalJSON(text []byte) error {
	var n *uint64
	if err := json.Unmarshal(text, &n); err != nil {
		return err
	}
	*c = Count{}
	if n != nil {
		*c = Exactly(*n)
	}
	return nil
}
