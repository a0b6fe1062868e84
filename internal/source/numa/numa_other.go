//go:build !linux

package numa

// Prefer does nothing on this system.
func Prefer([]byte, string) {}

// Node is the whole machine on this system.
type Node struct{}

// OfPCI returns nil.
func OfPCI(string) *Node { return nil }

// Enter does nothing.
func (*Node) Enter() (leave func()) { return func() {} }
