package filter

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

const mappedBits = 96 // the length of ::ffff:0:0/96

var (
	// NCCL prints "remoteGids::ffff:192.0.2.2", and a peer as "192.0.2.2<55921>".
	ncclDecoration = regexp.MustCompile(`^remoteGids?|<\d+>$`)
	// It also prints a GID as two 64-bit halves, in the host's byte order.
	ncclHalves = regexp.MustCompile(`^\(?([[:xdigit:]]{1,16})/([[:xdigit:]]{8,16})\)?$`)
	// The list parser has already removed the opening bracket of an IPv6 address.
	withPort = regexp.MustCompile(`^(?:([\d.]+\.\d+):\d+|(.*)\](?::\d+)?)$`)
	zone     = regexp.MustCompile(`%[\w.-]+$`)
)

func addGID(into *Test, word string) *Error {
	prefix, err := parsePrefix(word)
	if err == nil {
		into.Prefixes = append(into.Prefixes, prefix)
	}
	return err
}

// parsePrefix returns a masked prefix of 128-bit addresses.
func parsePrefix(word string) (netip.Prefix, *Error) {
	if halves := ncclHalves.FindStringSubmatch(word); halves != nil {
		return parseHalves(halves[1], halves[2])
	}
	s, length, hasLength := strings.Cut(word, "/")
	addr, err := parseAddress(s)
	if err != nil {
		return netip.Prefix{}, err
	}
	bits := addr.BitLen()
	if hasLength {
		n, notNumber := strconv.ParseUint(strings.TrimSuffix(length, ":"), 10, 8)
		if notNumber != nil || int(n) > bits {
			return netip.Prefix{}, problem(fmt.Sprintf("this address takes /0 to /%d", bits), "%s is not a valid prefix length", text.Quote("/"+length))
		}
		bits = int(n)
	}
	if addr.Is4In6() && 0 < bits && bits <= 32 {
		return netip.Prefix{}, problem(didYouMean(netip.PrefixFrom(addr.Unmap(), bits).String()),
			"the length of a ::ffff: address counts all 128 bits, so /%d would match every IPv4 address", bits)
	}
	if addr.Is4() {
		bits += mappedBits
	}
	return netip.PrefixFrom(netip.AddrFrom16(addr.As16()), bits).Masked(), nil
}

func parseAddress(word string) (netip.Addr, *Error) {
	text := ncclDecoration.ReplaceAllString(word, "")
	if !strings.HasSuffix(text, "::") || strings.HasSuffix(text, ":::") {
		text = strings.TrimSuffix(text, ":")
	}
	text = withPort.ReplaceAllString(text, "$1$2")
	text = zone.ReplaceAllString(text, "") // A zone is not on the wire.

	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return addr, nil
	}
	if strings.Count(text, ":") == 15 {
		return parseSixteenFields(text)
	}
	if bytes, err := hex.DecodeString(strings.TrimPrefix(strings.ToLower(text), "0x")); err == nil && len(bytes) == 16 {
		return netip.AddrFrom16([16]byte(bytes)), nil
	}
	return netip.Addr{}, explainAddress(word)
}

// parseSixteenFields reads a GID written as 16 separate bytes. perftest prints them in decimal, except for raw
// Ethernet. There it uses hex, as other tools do.
func parseSixteenFields(s string) (netip.Addr, *Error) {
	fields := strings.Split(s, ":")
	decimal, isDecimal := bytesInBase(fields, 10, 3)
	hexadecimal, isHexadecimal := bytesInBase(fields, 16, 2)
	switch {
	case isDecimal && isHexadecimal && decimal != hexadecimal:
		return netip.Addr{}, problem(fmt.Sprintf("write %s if it is decimal, as from perftest, or %s if it is hex", decimal, hexadecimal),
			"this GID reads as both decimal and hex")
	case isDecimal:
		return decimal, nil
	case isHexadecimal:
		return hexadecimal, nil
	}
	return netip.Addr{}, problem("the 16 fields must be all decimal, up to 255, or all hex, up to ff", "%s is not a GID", text.Quote(s))
}

func bytesInBase(fields []string, base, digits int) (netip.Addr, bool) {
	var bytes [16]byte
	for i, field := range fields {
		value, err := strconv.ParseUint(field, base, 8)
		if err != nil || len(field) > digits {
			return netip.Addr{}, false
		}
		bytes[i] = byte(value)
	}
	return netip.AddrFrom16(bytes), true
}

func parseHalves(subnet, id string) (netip.Prefix, *Error) {
	var bytes []byte
	for _, half := range []string{subnet, id} {
		value, _ := strconv.ParseUint(half, 16, 64) // The pattern admits nothing else.
		bytes = binary.LittleEndian.AppendUint64(bytes, value)
	}
	addr := netip.AddrFrom16([16]byte(bytes))
	// If the halves were already in network order, swapping them gives an address in ::/8, where no GID lies.
	if bytes[0] == 0 && !addr.Is4In6() {
		return netip.Prefix{}, problem("write the address as show_gids prints it", "%s/%s is not a GID in NCCL's little-endian form", subnet, id)
	}
	return netip.PrefixFrom(addr, addr.BitLen()), nil
}

func explainAddress(word string) *Error {
	err := problem("", "%s is not a GID or an IP address", text.Quote(word))
	if isDecimal(word) && len(word) <= 3 {
		err.Suggestion = "for a GID index, write the address that show_gids lists under it"
	} else if _, notMAC := net.ParseMAC(word); notMAC == nil {
		err.Suggestion = "for a MAC address or a GUID, write the port's address from show_gids"
	} else if word != "" && !strings.Contains(word, ":") && strings.Trim(word, "0123456789.-*") != "" {
		err.Suggestion = "names are not looked up: write an address, such as 192.0.2.1"
	}
	return err
}
