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

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/suggest"
	"github.com/rocecap/rocecap/packet"
)

// maxSocketPath is what sockaddr_un holds on Linux, less the closing zero.
const maxSocketPath = 107

var (
	sources        = []string{"auto", "verbs", "sniffer-flag", "tc", "xdp", "afxdp", "packet"}
	events         = []string{EventStall, EventQPError, EventCMReject}
	counterClasses = []string{"qp-errors", "loss", "congestion"}

	namePattern      = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	devicePattern    = regexp.MustCompile(`^[\w.+@-]{1,63}(:0*[1-9]\d{0,3})?$`)
	interfacePattern = regexp.MustCompile(`^[^\s/:,]{1,127}$`)
	counterPattern   = regexp.MustCompile(`^[[:graph:]]+$`)
	hostPattern      = regexp.MustCompile(`^[A-Za-z0-9_.-]*$`)
)

func oneOf(known ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		word := strings.ToLower(text)
		if slices.Contains(known, word) {
			return word, nil
		}
		if near, ok := suggest.Nearest(word, known); ok {
			return "", fmt.Errorf("unknown value %s; did you mean %q?", plaintext.Quote(text), near)
		}
		return "", fmt.Errorf("unknown value %s: use one of %s", plaintext.Quote(text), strings.Join(known, ", "))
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

func parseSnap(text string) (packet.Snap, error) {
	snap, err := packet.ParseSnap(text)
	if near, ok := suggest.Nearest(text, []string{"full", "headers"}); err != nil && ok {
		_, err = oneOf(near)(text)
	}
	return snap, err
}

func parseName(text string) (string, error) {
	if !namePattern.MatchString(text) {
		return "", fmt.Errorf("%s cannot name a folder: use up to 63 of a-z, A-Z, 0-9, '-', '_' and '.', starting with a letter or digit", plaintext.Quote(text))
	}
	return text, nil
}

func parseDevice(text string) (string, error) {
	if _, near := suggest.Nearest(text, []string{AutoDevice}); near && !strings.ContainsAny(text, "0123456789") {
		return oneOf(AutoDevice)(text)
	}
	if !devicePattern.MatchString(text) {
		return "", fmt.Errorf("%s is not an RDMA device: write one like mlx5_0 or mlx5_0:1, or auto (see 'rocecap devices')", plaintext.Quote(text))
	}
	return text, nil
}

func parseInterface(text string) (string, error) {
	if strings.EqualFold(text, AutoDevice) {
		return "", errors.New("only a device can be auto: write device: auto")
	}
	if !interfacePattern.MatchString(text) || plaintext.Line(text) != text {
		return "", fmt.Errorf("%s is not a network interface: write one like eth2 (see 'rocecap devices')", plaintext.Quote(text))
	}
	return text, nil
}

func parseCounter(text string) (string, error) {
	if _, near := suggest.Nearest(text, counterClasses); near {
		return oneOf(counterClasses...)(text)
	}
	if slices.Contains(events, strings.ToLower(text)) {
		return "", fmt.Errorf("%s is an event: write event: %[1]s", text)
	}
	_, err := path.Match(text, "")
	if err != nil || !counterPattern.MatchString(text) || strings.Contains(text, ",") {
		return "", fmt.Errorf("%s is not a counter: give one name, one glob like \"*_err\", or one of %s", plaintext.Quote(text), strings.Join(counterClasses, ", "))
	}
	return text, nil
}

// parsePath judges by Linux's rules wherever it runs, since the daemon runs there.
func parsePath(text string) (string, error) {
	switch {
	case !path.IsAbs(text):
		return "", fmt.Errorf("%s is not an absolute path: start it with / (~ and $NAME are not expanded)", plaintext.Quote(text))
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", fmt.Errorf("%s has a control character: remove it", plaintext.Quote(text))
	case path.Clean(text) == "/":
		return "", errors.New("the root folder will not do: give a path below it")
	}
	return path.Clean(text), nil
}

func parseSocket(text string) (string, error) {
	socket, err := parsePath(text)
	if len(socket) > maxSocketPath {
		return "", fmt.Errorf("the path has %d bytes, and a socket's can have %d: choose a shorter one", len(socket), maxSocketPath)
	}
	return socket, err
}

// parseListener resolves no name.
func parseListener(text string) (string, error) {
	if on, err := parseSwitch(text); text == "" || (err == nil && !on) {
		return "", nil
	}
	host, port, err := net.SplitHostPort(text)
	_, badPort := strconv.ParseUint(port, 10, 16)
	_, notAddress := netip.ParseAddr(host)
	if err != nil || badPort != nil || (notAddress != nil && !hostPattern.MatchString(host)) {
		return "", fmt.Errorf("%s is not an address and port: write it like 127.0.0.1:9791, or \"[::1]:9791\" in quotes", plaintext.Quote(text))
	}
	return text, nil
}
