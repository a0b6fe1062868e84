package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
)

// parsedFlag is a flag whose value a function reads.
type parsedFlag[T any] struct {
	value *T
	parse func(string) (T, error)
	text  string
	kind  string
}

// parsed makes a flag value. shown is the default as the help gives it.
func parsed[T any](value *T, parse func(string) (T, error), kind, shown string) *parsedFlag[T] {
	return &parsedFlag[T]{value: value, parse: parse, text: shown, kind: kind}
}

func (f *parsedFlag[T]) String() string { return f.text }
func (f *parsedFlag[T]) Type() string   { return f.kind }

func (f *parsedFlag[T]) Set(text string) error {
	value, err := f.parse(text)
	if err != nil {
		return err
	}
	*f.value, f.text = value, text
	return nil
}

// devicesFlag is -d where it takes patterns and lists.
type devicesFlag struct{ *source.Devices }

func (f devicesFlag) String() string        { return strings.Join(*f.Devices, ",") }
func (f devicesFlag) Type() string          { return "stringArray" } // Completion then offers the flag again.
func (f devicesFlag) Set(list string) error { return f.Add(list) }

// checkDisturbance refuses to do to all ports what can drop a link.
func checkDisturbance(request *source.Request, allPorts bool) error {
	if allPorts && (request.Mirror || request.Force || request.Kind == source.XDP) {
		return errors.New("--mirror, --force and --source xdp can disturb a port, so they never apply to all ports: name each with -d DEVICE or -i NETDEV")
	}
	return nil
}

// parseDuration reads a time above zero.
func parseDuration(s string) (time.Duration, error) {
	d, err := text.ParseSeconds(s)
	if err == nil && d == 0 {
		err = fmt.Errorf("%s is no time at all: write it like 500ms, 30s or 2h", text.Quote(s))
	}
	return d, err
}

// parseFilter also prints the filter's warnings.
func parseFilter(cmd *cobra.Command, s string) (*filter.Filter, error) {
	f, err := filter.Parse(s)
	if err != nil {
		return nil, err
	}
	for _, warning := range f.Warnings() {
		cmd.PrintErrln("rocecap: warning:", warning)
	}
	return f, nil
}
