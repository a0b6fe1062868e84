package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// maxSocketPath is what sockaddr_un holds on Linux, less the closing zero.
const maxSocketPath = 107

const sourceIBDump, sourceNone = "ibdump", "none"

var (
	sources        = []string{"auto", "verbs", "sniffer-flag", "tc", "xdp", "afxdp", "packet", sourceIBDump, sourceNone}
	events         = []string{EventStall, EventQPError, EventCMReject, EventFatalNAK, EventLink, EventLatency}
	counterClasses = []string{"qp-errors", "loss", "congestion"}

	namePattern      = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	interfacePattern = regexp.MustCompile(`^[^\s/:,]{1,127}$`)
	counterPattern   = regexp.MustCompile(`^[[:graph:]]+$`)
	hostPattern      = regexp.MustCompile(`^[A-Za-z0-9_.-]*$`)
)

func oneOf(known ...string) func(string) (string, error) {
	return func(s string) (string, error) {
		word := strings.ToLower(s)
		if slices.Contains(known, word) {
			return word, nil
		}
		if near, ok := text.Nearest(word, known); ok {
			return "", fmt.Errorf("unknown value %s; did you mean %q?", text.Quote(s), near)
		}
		return "", fmt.Errorf("unknown value %s: use one of %s", text.Quote(s), strings.Join(known, ", "))
	}
}

func parseSwitch(text string) (bool, error) {
	word, err := oneOf("true", "false", "yes", "no", "on", "off")(text)
	return word == "true" || word == "yes" || word == "on", err
}

func parseCompression(text string) (bool, error) {
	if on, err := parseSwitch(text); err == nil {
		return on, nil
	}
	word, err := oneOf("zstd", "none")(text)
	return word == "zstd", err
}

// readFilter reads a filter whose list files are relative to a folder.
func readFilter(s section, key string, into **filter.Filter, folder string) bool {
	if !read(s, key, into, func(value string) (*filter.Filter, error) {
		f, err := filter.ParseIn(folder, value)
		if bad, ok := errors.AsType[*filter.Error](err); ok {
			return nil, fmt.Errorf("%s: %s", bad.Problem, bad.Suggestion)
		}
		return f, err
	}) {
		return false
	}
	for _, warning := range (*into).Warnings() {
		s.warn(key, "%s", warning)
	}
	return true
}

func parseSnap(s string) (packet.Snap, error) {
	snap, err := packet.ParseSnap(s)
	if near, ok := text.Nearest(s, []string{"full", "headers"}); err != nil && ok {
		_, err = oneOf(near)(s)
	}
	return snap, err
}

func nameFor(thing string) func(string) (string, error) {
	return func(s string) (string, error) {
		if !namePattern.MatchString(s) {
			return "", fmt.Errorf("%s cannot name a %s: use up to 63 of a-z, A-Z, 0-9, '-', '_' and '.', starting with a letter or digit", text.Quote(s), thing)
		}
		return s, nil
	}
}

func parseInterface(s string) (string, error) {
	if word := strings.ToLower(s); IsPattern(word) {
		return "", fmt.Errorf("only a device can be %s: write device: %[1]s", text.Line(word))
	}
	if !interfacePattern.MatchString(s) || text.Line(s) != s {
		return "", fmt.Errorf("%s is not a network interface: write one like eth2 (see 'rocecap devices')", text.Quote(s))
	}
	return s, nil
}

func parseCounter(s string) (string, error) {
	if _, near := text.Nearest(s, counterClasses); near {
		return oneOf(counterClasses...)(s)
	}
	if slices.Contains(events, strings.ToLower(s)) {
		return "", fmt.Errorf("%s is an event: write event: %[1]s", s)
	}
	_, err := path.Match(s, "")
	if err != nil || !counterPattern.MatchString(s) || strings.Contains(s, ",") {
		return "", fmt.Errorf("%s is not a counter: give one name, one glob like \"*_err\", or one of %s", text.Quote(s), strings.Join(counterClasses, ", "))
	}
	return s, nil
}

// parsePath judges by Linux's rules wherever it runs, since the daemon runs there.
func parsePath(s string) (string, error) {
	switch {
	case !path.IsAbs(s):
		return "", fmt.Errorf("%s is not an absolute path: start it with / (~ and $NAME are not expanded)", text.Quote(s))
	case strings.ContainsFunc(s, unicode.IsControl):
		return "", fmt.Errorf("%s has a control character: remove it", text.Quote(s))
	case path.Clean(s) == "/":
		return "", errors.New("the root folder is not allowed: give a path below it")
	}
	return path.Clean(s), nil
}

func parseSocket(text string) (string, error) {
	socket, err := parsePath(text)
	if len(socket) > maxSocketPath {
		return "", fmt.Errorf("the path has %d bytes, and a socket's can have %d: choose a shorter one", len(socket), maxSocketPath)
	}
	return socket, err
}

// parseListener reads ADDRESS:PORT, or "off". It does not look up a host name.
func parseListener(s string) (string, error) {
	if on, err := parseSwitch(s); s == "" || (err == nil && !on) {
		return "", nil
	}
	host, port, err := net.SplitHostPort(s)
	_, badPort := strconv.ParseUint(port, 10, 16)
	_, notAddress := netip.ParseAddr(host)
	if err != nil || badPort != nil || (notAddress != nil && !hostPattern.MatchString(host)) {
		return "", fmt.Errorf("%s is not an address and port: write it like 127.0.0.1:9791, or \"[::1]:9791\" in quotes", text.Quote(s))
	}
	return s, nil
}
