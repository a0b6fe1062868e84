package store

import (
	"os"
	"testing"
	"time"
)

// BenchmarkReserve deletes one of 100,000 files for each call.
func BenchmarkReserve(b *testing.B) {
	const files = 100_000
	dir := b.TempDir()
	s := open(b, dir, 0)
	k := key{policy: "a"}
	check(b, s.makeFolders(k))
	for i := range files {
		k.id = s.identity.id(k, epoch.Add(time.Duration(i)).Format(timeLayout))
		check(b, os.WriteFile(s.published(k, extCapture), nil, 0o600))
		check(b, os.Truncate(s.published(k, extCapture), kib))
	}
	s.Close()
	s = open(b, dir, files*kib)
	p := must(s.Begin("a", epoch.Add(time.Hour)))
	total := int64(0)
	for b.Loop() {
		total = min(total+kib, files*kib/2)
		check(b, p.reserve(total))
	}
}
