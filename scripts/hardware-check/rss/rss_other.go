//go:build !linux || !cgo

package rss

import "errors"

// Capture needs Linux and cgo.
func Capture(string, int, func()) (frames [Queues][][]byte, refusal error) {
	return frames, errors.New("built without cgo")
}
