//go:build !linux

package pipe

// ReaderGone reports false: here only a write can tell.
func (w *Writer) ReaderGone() bool { return false }
