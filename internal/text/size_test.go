package text

import (
	"math"
	"testing"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "010": 10, "4096": 4096, "64k": 64 << 10, "1G": 1 << 30, "1gb": 1 << 30, " 1 GiB ": 1 << 30, "2Mi": 2 << 20,
		"1.5M": 3 << 19, ".5k": 512, "0.1k": 102, "12 bytes": 12, "7E": 7 << 60, "9223372036854775807": math.MaxInt64,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "M", "-1", "-1k", "8E", "9223372036854775808", "1.5", "1,5M", "1e3", "0x10", "1X", "1 M B"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q: got %d", text, got)
		}
	}
}

func TestSize(t *testing.T) {
	for n, want := range map[int64]string{
		0: "0 B", 1023: "1023 B", 1024: "1 KiB", 3 << 19: "1.5 MiB", 1<<20 - 1: "1 MiB", -2048: "-2 KiB", math.MaxInt64: "8 EiB",
	} {
		if got := Size(n); got != want {
			t.Errorf("%d: got %q", n, got)
		}
	}
}
