package joblog

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// maxEither bounds the values taken from text of no known form.
const maxEither = 16

const assigned = `"?(?: ?[=:#] ?| +)"?`

var (
	// Only a label tells these from other numbers and words.
	labelledValues = patterns(
		`(?i)(?:\b|_)[lrsd]?(?:qpn|qp[_ ]?num(?:ber)?|qp|dqp|destqp)`+assigned+`(?P<qpn>`+hex+`|\d{1,8})\b`,
		`(?i)(?:\b|_)[lrsd]?lid`+assigned+`(?P<lid>`+hex+`|\d{1,5})\b`,
		`(?i)\bpid`+assigned+`(?P<pid>\d{1,7})\b`,
		`\.\d{1,3} (?P<qpn>0x[[:xdigit:]]{1,6})\b`, // as top writes an end
		`(?i)\btrsvcid`+assigned+`(?P<service>\d{1,5})\b`,
		`\b(?P<device>(?:mlx[45]|irdma|bnxt_re|rxe|siw|ionic|erdma|hns|qedr|hfi1)(?:_bond)?_?\d+|rxe_\w+|(?:roce|ib)[pPos]\d\w*|rocee[nt]\w+)\b(?:[:/](?P<port>\d)\b)?`,
		`(?i)\b(?:hca|ib_?dev)`+assigned+`(?P<device>[a-z]\w*\d)\b`,
	)
	// addressLike matches more than addresses. The filter's parser decides.
	addressLike = pattern(`(?:remoteGids?)?[\w:.%]*[:.][\w:.%]*`)
	ipv4        = pattern(`(?:^|:)(\d{1,3}(?:\.\d{1,3}){3})(?::\d+)?$`)
)

// readPlain takes what it can from text of no known form, and reports whether that is anything.
func readPlain(s string, now time.Time) (c Clue, ok bool) {
	if found, stamped := findStamp(s, now, true); stamped {
		c.setTime(found)
	}
	c.addValues(s)
	return c, !c.Time.IsZero() || len(c.Either) > 0 || c.Device != "" || c.PID != 0
}

// addValues adds the addresses and labelled values of s.
func (c *Clue) addValues(s string) {
	add := func(end End) {
		if end != (End{}) && len(c.Either) < maxEither && !slices.Contains(c.Either, end) {
			c.Either = append(c.Either, end)
		}
	}
	for _, word := range addressLike.compiled().FindAllString(s, -1) {
		if addr := addressIn(word); !addr.IsLoopback() {
			add(End{Address: addr})
		}
	}
	for _, labelled := range labelledValues {
		for _, phrase := range labelled.compiled().FindAllString(s, maxEither) {
			var said Clue
			labelled.groups(phrase, func(name, value string) {
				var end End
				if end.set(name, value); name == "pid" || name == "device" || name == "port" {
					said.set(name, strings.Clone(value))
				}
				add(end)
			})
			c.complete(&said)
		}
	}
}

// addressIn reads a word that may have a label before the address, or a full stop after it.
func addressIn(word string) (addr netip.Addr) {
	word = strings.TrimRight(word, ".")
	// A GUID has eight pairs of digits, which is also how an IPv6 address can look, and C++ has names such as add::face.
	if len(word) == 23 && strings.Count(word, ":") == 7 || !strings.ContainsAny(word, "0123456789") {
		return addr
	}
	if addr = address(word); addr.IsValid() {
		return addr
	}
	if m := ipv4.match(word); m != nil {
		return address(m[1])
	}
	if label, rest, ok := strings.Cut(word, ":"); ok && strings.Trim(label, "0123456789abcdefABCDEF") != "" && !strings.HasPrefix(rest, ":") {
		return address(rest)
	}
	return addr
}
