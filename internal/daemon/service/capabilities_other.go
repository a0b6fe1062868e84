//go:build !linux

package service

// DropCapabilities does nothing: only Linux has them.
func DropCapabilities(bool) error { return nil }
