//go:build !linux

package numa

// Prefer does nothing on this system.
func Prefer([]byte, string) {}
