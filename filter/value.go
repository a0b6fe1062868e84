package filter

import "net/netip"

// ParseGID reads one GID or IP address in any spelling that a filter takes. An IPv4 address is returned unmapped.
func ParseGID(word string) (netip.Addr, bool) {
	prefix, err := parsePrefix(word)
	if err != nil || !prefix.IsSingleIP() {
		return netip.Addr{}, false
	}
	return prefix.Addr().Unmap(), true
}

// ParseNumber reads a number up to largest as a filter does: hex after 0x, and otherwise decimal.
func ParseNumber(word string, largest uint32) (uint32, bool) {
	n, err := parseNumber(word, "number", largest)
	return n, err == nil
}
