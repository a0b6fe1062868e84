package main

import (
	"fmt"
	"strconv"
	"time"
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

// parseCount reads decimal only, where pflag would take 010 for 8.
func parseCount(text string) (uint64, error) {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%q is not a count: use a whole number from 1 up", text)
	}
	return n, nil
}

// parseDuration takes a bare number for seconds, as timeout and dumpcap do.
func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil {
		if _, notNumber := strconv.ParseFloat(text, 64); notNumber == nil {
			d, err = time.ParseDuration(text + "s")
		}
	}
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a duration: use a form like 500ms, 30s or 2h", text)
	}
	return d, nil
}
