package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/rocecap/rocecap/internal/text"
)

// Fleet says how a host shares incidents with others, through NATS. Sizes are in bytes.
type Fleet struct {
	// URLs are the servers. One may hold a password or a token.
	URLs        []string
	Credentials string // a file, or ""
	TLS         TLS
	// Name keeps fleets on one server apart. Host is "" for the system's host name.
	Name, Host string

	UploadPayload bool
	MaxUpload     int64 // one capture, before compression
	MaxStorage    int64 // all hosts' captures
	Keep          time.Duration
	Replicas      int

	// MaxPeers is how many addresses an incident asks for their end.
	MaxPeers int
	// The host makes at most ObeyLimit snapshots for others in any ObeyWindow.
	ObeyLimit  int
	ObeyWindow time.Duration
}

// TLS names PEM files. Each may be "".
type TLS struct{ CA, Cert, Key string }

const maxServers, mostPeers = 32, 32

var (
	fleetNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,31}$`)
	// repeatedScheme finds a second URL in what was taken for a password.
	repeatedScheme = regexp.MustCompile(`://.*://`)
)

// NewFleet returns the defaults, for a name ("" is the default one) and servers written as in the file.
func NewFleet(name, urls string) (*Fleet, error) {
	f := defaultFleet()
	var nameErr, urlErr error
	if name != "" {
		f.Name, nameErr = parseFleetName(name)
	}
	if f.URLs, urlErr = parseServers(urls); nameErr != nil || urlErr != nil {
		return nil, errors.Join(nameErr, urlErr)
	}
	return f, nil
}

func defaultFleet() *Fleet {
	return &Fleet{
		Name: "rocecap", MaxUpload: 64 * mebibyte, MaxStorage: 2 << 30, Keep: 7 * day, Replicas: 1,
		MaxPeers: 8, ObeyLimit: 10, ObeyWindow: 10 * time.Minute,
	}
}

// Servers returns the URLs without their passwords and tokens, for people to read.
func (f *Fleet) Servers() string {
	shown := make([]string, len(f.URLs))
	for i, server := range f.URLs {
		if u, err := url.Parse(server); err == nil {
			shown[i] = u.Scheme + "://" + u.Host
		}
	}
	return strings.Join(shown, ", ")
}

func readFleet(s section, policies []Policy) *Fleet {
	f := defaultFleet()
	readServers(s, f)
	read(s, "credentials", &f.Credentials, parseSecretPath)
	if tls, ok := s.group("tls", tlsKeys); ok {
		f.TLS = readTLS(tls)
	}
	read(s, "name", &f.Name, parseFleetName)
	read(s, "host", &f.Host, nameFor("host"))
	read(s, "upload_payload", &f.UploadPayload, parseSwitch)
	read(s, "max_upload", &f.MaxUpload, sizeBetween(mebibyte, 2<<30))
	read(s, "max_storage", &f.MaxStorage, sizeBetween(4*mebibyte, math.MaxInt64))
	read(s, "keep", &f.Keep, durationBetween(time.Second, forever))
	read(s, "replicas", &f.Replicas, countBetween(1, 5))
	read(s, "max_peers", &f.MaxPeers, countBetween(0, mostPeers))
	read(s, "obey_limit", &f.ObeyLimit, countBetween(0, 1000))
	read(s, "obey_window", &f.ObeyWindow, durationBetween(time.Second, day))
	if f.MaxUpload > f.MaxStorage/2 {
		s.fail("max_storage", "%s cannot hold two ends of max_upload (%s) each: raise this, or lower that", text.Size(f.MaxStorage), text.Size(f.MaxUpload))
	}
	if len(policies) > 0 && !slices.ContainsFunc(policies, func(p Policy) bool { return p.Recorder != nil }) {
		s.warn("url", "no policy has a recorder, so this host has no incident to share")
	}
	return f
}

// readServers takes one URL, several with commas between them, or a list.
func readServers(s section, f *Fleet) {
	n := s.values["url"]
	switch {
	case !s.has("url"):
		s.fail("url", "is missing: add url: nats://HOST:4222, or remove the fleet section")
	case n == nil || n.shape != list:
		read(s, "url", &f.URLs, parseServers)
	case slices.ContainsFunc(n.children, func(item *node) bool { return item.shape != scalar }):
		s.fail("url", "must list URLs like nats://HOST:4222, and nothing else")
	default:
		var texts []string
		for _, item := range n.children {
			texts = append(texts, item.text)
		}
		var err error
		if f.URLs, err = parseServers(strings.Join(texts, ",")); err != nil {
			s.fail("url", "%v", err)
		}
	}
}

// parseServers never quotes its text, which may hold a password.
func parseServers(text string) (servers []string, err error) {
	fields := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(fields) == 0 || len(fields) > maxServers {
		return nil, fmt.Errorf("%d servers are named: give from 1 to %d, like nats://HOST:4222", len(fields), maxServers)
	}
	for i, field := range fields {
		if !strings.Contains(field, "://") {
			field = "nats://" + field
		}
		u, err := url.Parse(field)
		switch {
		case err != nil || u.Hostname() == "" || !validPort(u.Port()) || repeatedScheme.MatchString(field) ||
			strings.ContainsAny(field, "?#") || strings.Contains(u.Path, "@"):
			return nil, fmt.Errorf("server %d is not a URL like nats://HOST:4222 (in a password, write characters such as , / # and ? as %%2C)", i+1)
		case !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme):
			return nil, fmt.Errorf("server %d is not a NATS URL: start it with nats://, tls://, ws:// or wss://", i+1)
		case i > 0 && strings.HasPrefix(u.Scheme, "ws") != strings.HasPrefix(servers[0], "ws"):
			return nil, fmt.Errorf("only one of servers 1 and %d is a WebSocket: use ws:// or wss:// for all, or for none", i+1)
		}
		servers = append(servers, u.String())
	}
	return servers, nil
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil && n > 0
}

func readTLS(s section) (t TLS) {
	read(s, "ca", &t.CA, parseSecretPath)
	read(s, "cert", &t.Cert, parseSecretPath)
	read(s, "key", &t.Key, parseSecretPath)
	switch {
	case s.has("cert") && !s.has("key"):
		s.fail("key", "is missing: a client certificate needs its key")
	case s.has("key") && !s.has("cert"):
		s.fail("cert", "is missing: a key needs its client certificate")
	}
	return t
}

// parseSecretPath does not quote a wrong value, which may be the secret itself.
func parseSecretPath(text string) (string, error) {
	path, err := parsePath(text)
	if err != nil {
		return "", errors.New("is not an absolute path: name the file that holds it, starting with / (~ and $NAME are not expanded)")
	}
	return path, nil
}

func parseFleetName(s string) (string, error) {
	if !fleetNamePattern.MatchString(s) {
		return "", fmt.Errorf("%s cannot name a fleet: use up to 32 of a-z, A-Z, 0-9 and '-', starting with a letter or digit", text.Quote(s))
	}
	return s, nil
}

func countBetween(least, most int) func(string) (int, error) {
	return func(s string) (int, error) {
		n, err := text.ParseCount(s)
		if isZero(s) {
			n, err = 0, nil
		}
		if err != nil || n < uint64(least) || n > uint64(most) {
			return 0, fmt.Errorf("%s is not a whole number from %d to %d", text.Quote(s), least, most)
		}
		return int(n), nil
	}
}
