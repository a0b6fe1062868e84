package extcap

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// Request is a capture's options as Wireshark passes them. An empty value is the default.
type Request struct {
	Interface, Netdev     string
	CaptureFilter, Filter string
	Snap, Source, Buffer  string
	Mirror, Decap         bool
	Sudo                  bool `json:"-"`
}

// RequestError is a mistake in what was asked for.
type RequestError struct{ error }

func (e RequestError) Unwrap() error { return e.error }

func (r Request) parse() (source.Request, error) {
	target, targetErr := r.target()
	selected, filterErr := r.bothFilters()
	snap, snapErr := packet.ParseSnap(orDefault(r.Snap, "full"))
	kind, kindErr := source.ParseKind(orDefault(r.Source, string(source.Auto)))
	if kind == source.None {
		kindErr = source.ErrNoFrames
	}
	size, sizeErr := text.ParseSize(orDefault(r.Buffer, "0"))
	if err := cmp.Or(targetErr, filterErr, snapErr, kindErr, sizeErr); err != nil {
		return source.Request{}, RequestError{err}
	}
	return source.Request{
		Targets: []string{target}, Kind: kind, BufferSize: size, Mirror: r.Mirror, Decap: r.Decap,
		Selections: []source.Selection{{Filter: selected, Snap: snap}},
	}, nil
}

func orDefault(text, standard string) string { return cmp.Or(strings.TrimSpace(text), standard) }

func (r Request) target() (string, error) {
	port, err := portOf(r.Interface)
	switch {
	case port != "" || err != nil:
		return port, err
	case r.Netdev == "":
		return "", fmt.Errorf("no netdev is chosen: choose one in the interface's options, or with -o %s:NAME", preference(r.Interface, "netdev"))
	}
	return decodeName(r.Netdev), nil
}

func (r Request) bothFilters() (*filter.Filter, error) {
	first, firstErr := parseFilter(r.CaptureFilter)
	second, secondErr := parseFilter(r.Filter)
	switch err := cmp.Or(firstErr, secondErr); {
	case err != nil:
		return nil, err
	case first.String() == "":
		return second, nil
	case second.String() == "":
		return first, nil
	}
	return parseFilter("( " + first.String() + " ) and ( " + second.String() + " )")
}

// parseFilter puts an error on one line, as Wireshark shows no more of it.
func parseFilter(text string) (*filter.Filter, error) {
	parsed, err := filter.Parse(text)
	if bad, ok := errors.AsType[*filter.Error](err); ok {
		return nil, errors.New(strings.TrimSuffix("bad filter: "+bad.Problem+"; "+bad.Suggestion, "; "))
	}
	return parsed, err
}

// FilterProblem answers Wireshark as the user types: nothing for a good filter, and a line for a bad one.
func FilterProblem(text string) string {
	if _, problem := parseFilter(text); problem != nil {
		return problem.Error() + "\n"
	}
	return ""
}
