//go:build !linux

package recorder

func reserve(size int) ([]byte, error) { return make([]byte, size), nil }

func release([]byte) {}
