package standin

import (
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/rocecap/rocecap/internal/testenv"
)

var haveHeader = sync.OnceValue(func() bool {
	cc := exec.Command("cc", "-E", "-")
	cc.Stdin = strings.NewReader("#include <infiniband/verbs.h>\n")
	return cc.Run() == nil
})

func needTools(t testing.TB) {
	t.Helper()
	testenv.Root(t)
	if !haveHeader() {
		testenv.Unavailable(t, "needs a C compiler and infiniband/verbs.h (libibverbs-dev)")
	}
}

// ForTest boots the host for the length of a test, and fails the test if a
// program misused libibverbs or left one of its objects alive.
func ForTest(t testing.TB, host Host) *Machine {
	t.Helper()
	needTools(t)
	m, err := Boot(host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Check(); err != nil {
			t.Error(err)
		}
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	})
	return m
}
