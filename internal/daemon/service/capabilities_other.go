//go:build !linux

package service

// DropCapabilities does nothing: only Linux has them.
func DropCapabilities() error { return nil }
