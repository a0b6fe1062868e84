package text

import (
	"fmt"
	"math"
	"strconv"
)

// BitRate writes bits a second to three digits: 950 b/s, 12.3 Gb/s.
func BitRate(bits float64) string {
	prefixes := []string{"", "k", "M", "G", "T"}
	for bits >= 999.5 && len(prefixes) > 1 {
		bits, prefixes = bits/1000, prefixes[1:]
	}
	return fmt.Sprintf("%.3g %sb/s", bits, prefixes[0])
}

// Percent writes a share to two digits: 35%, 2.0%, 0.013%. Only the whole is 100%, and only nothing is 0%.
func Percent(share float64) string {
	percent := 100 * share
	switch {
	case share <= 0 || math.IsNaN(share):
		return "0%"
	case share < 1 && percent >= 99.5:
		return fmt.Sprintf("%.1f%%", min(percent, 99.9))
	}
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.1e", percent), 64) // It parses what was just printed.
	return fmt.Sprintf("%.*f%%", max(1-int(math.Floor(math.Log10(rounded))), 0), percent)
}
