package text

import "fmt"

// BitRate writes bits a second to three digits: 950 b/s, 12.3 Gb/s.
func BitRate(bits float64) string {
	prefixes := []string{"", "k", "M", "G", "T"}
	for bits >= 999.5 && len(prefixes) > 1 {
		bits, prefixes = bits/1000, prefixes[1:]
	}
	return fmt.Sprintf("%.3g %sb/s", bits, prefixes[0])
}
