package lab

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const binaryVariable = "ROCECAP_BINARY"

// Test is a test with one half in a guest and, optionally, another on the host.
type Test struct {
	// Kernels defaults to all of them.
	Kernels []Kernel
	// NeedsBinary has the host build rocecap, for Binary to find in the guest.
	NeedsBinary bool
	// NeedsTraffic has the host compile the program behind Fabric.Connect.
	NeedsTraffic bool
	// Env has more NAME=value entries for the guest, which inherits none.
	Env []string
	// Timeout bounds each guest's life. The default is five minutes.
	Timeout time.Duration
	// Guest runs as root. A boot takes seconds, so give it many subtests.
	Guest func(t *testing.T)
	// Host runs after Guest has passed, on what that left in Exchange. Run tshark here: emulation makes it crawl.
	Host func(t *testing.T, exchange string)
}

// Run runs the test on each kernel, in parallel subtests named after the series. Each boots a guest that runs this
// test binary from the top of the calling test, so what precedes Run happens there too. The guest's failures and
// output become the subtest's.
func Run(t *testing.T, test Test) {
	t.Helper()
	if InGuest() {
		t.Run(string(GuestKernel()), test.Guest)
		return
	}
	if testing.Short() {
		t.Skip("boots a guest, which -short leaves out")
	}
	if err := Check(); err != nil {
		testenv.Unavailable(t, err.Error())
	}
	env := append([]string{"CI=" + os.Getenv("CI")}, test.Env...)
	if test.NeedsBinary {
		env = append(env, binaryVariable+"="+testenv.Binary(t))
	}
	if test.NeedsTraffic {
		entry, err := BuildTraffic(t.TempDir())
		if err != nil {
			testenv.Unavailable(t, err.Error())
		}
		env = append(env, entry)
	}
	if test.Kernels == nil {
		test.Kernels = Kernels
	}
	for _, kernel := range test.Kernels {
		t.Run(string(kernel), func(t *testing.T) {
			t.Parallel()
			exchange := test.runGuest(t, kernel, env)
			if test.Host != nil {
				test.Host(t, exchange)
			}
		})
	}
}

// Binary is testenv.Binary for tests that may be in a guest, where building would take minutes.
func Binary(t testing.TB) string {
	t.Helper()
	if !InGuest() {
		return testenv.Binary(t)
	}
	path := os.Getenv(binaryVariable)
	if path == "" {
		t.Fatal("set NeedsBinary in the lab.Test to run rocecap in its guest")
	}
	return path
}

func (test Test) runGuest(t *testing.T, kernel Kernel, env []string) (exchange string) {
	image, err := kernel.Fetch()
	if err != nil {
		testenv.Unavailable(t, err.Error())
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	done, err := image.awaitTurn()
	if err != nil {
		t.Fatal(err)
	}
	defer done()
	timeout := cmp.Or(test.Timeout, 5*time.Minute)
	// The guest's own time-out comes first, since it shows where the test hung.
	ctx, cancel := context.WithTimeout(t.Context(), timeout+time.Minute)
	defer cancel()

	t.Log(image)
	transcript := &transcript{log: t.Output()}
	exchange = t.TempDir()
	status, err := image.Boot(ctx, Job{
		Command: []string{self, "-test.v", "-test.timeout=" + timeout.String(), "-test.run=" + selecting(t.Name())},
		Dir:     dir, Env: env, Output: transcript, Exchange: exchange,
	})
	verdict := func(word string) bool {
		return strings.Contains(transcript.text.String(), "--- "+word+": "+t.Name()+" (")
	}
	switch {
	case err != nil:
		t.Fatal(err)
	case status != 0:
		t.Fatalf("the guest's tests failed with status %d", status)
	case verdict("SKIP"):
		t.Skip("skipped in the guest")
	case !verdict("PASS"):
		t.Fatal("the guest never reached this test")
	}
	return exchange
}

// transcript keeps a guest's output, and logs it as it comes.
type transcript struct {
	log  io.Writer
	text strings.Builder
}

func (t *transcript) Write(output []byte) (int, error) {
	for line := range bytes.Lines(output) {
		if t.text.Len() == 0 || strings.HasSuffix(t.text.String(), "\n") {
			fmt.Fprint(t.log, "| ") // or go test would read the guest's verdicts as its own
		}
		fmt.Fprintf(io.MultiWriter(t.log, &t.text), "%s", line)
	}
	return len(output), nil
}

// selecting returns a -run pattern for the named test alone, and for those of its subtests that the user chose.
func selecting(name string) string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	// Brackets and bars change how go test splits a pattern; with those, all subtests run.
	if chosen := flag.Lookup("test.run"); chosen != nil && !strings.ContainsAny(chosen.Value.String(), "([|") {
		if chosenLevels := strings.Split(chosen.Value.String(), "/"); len(chosenLevels) > len(levels) {
			levels = append(levels, chosenLevels[len(levels):]...)
		}
	}
	return strings.Join(levels, "/")
}
