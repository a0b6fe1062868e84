package bpf

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// No virtual device stamps frames, so the conversion is compiled for this CPU and given a made-up NIC's clock.
func TestNICTimesComeCloseToTheTrueArrival(t *testing.T) {
	program := filepath.Join(t.TempDir(), "clock")
	if out, err := exec.Command(testenv.Program(t, "cc"), "-o", program, "testdata/clock.c").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, partsPerMillion := range []int64{-100, 0, 100} {
		r := rand.New(rand.NewPCG(5, 5))
		const frames, spacing, longestWait = 20_000, 3000, 200_000
		var input strings.Builder
		var polled int64
		arrival := func(i int) int64 { return 1e9 + int64(i)*spacing }
		for i := range frames {
			if polled < arrival(i) {
				polled = arrival(i) + r.Int64N(longestWait)
			}
			setBy := int64(i/(frames/2)) * 37e9
			fmt.Fprintln(&input, 1.7e18+setBy+arrival(i)+arrival(i)*partsPerMillion/1e6, polled)
		}
		cmd := exec.Command(program)
		cmd.Stdin = strings.NewReader(input.String())
		out, err := cmd.Output()
		times := strings.Fields(string(out))
		if err != nil || len(times) != frames {
			t.Fatalf("%d times, %v", len(times), err)
		}
		for i, text := range times {
			got, _ := strconv.ParseInt(text, 10, 64)
			limit := int64(longestWait / 20)
			if i%(frames/2) < 500 { // still settling
				limit = longestWait
			}
			if late := got - arrival(i); late < -1000 || late > limit {
				t.Fatalf("at %d ppm, frame %d is %d ns late", partsPerMillion, i, late)
			}
		}
	}
}
