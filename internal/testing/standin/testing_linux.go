package standin

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

var haveHeader = sync.OnceValue(func() bool {
	cc := exec.Command("cc", "-E", "-")
	cc.Stdin = strings.NewReader("#include <infiniband/verbs.h>\n")
	return cc.Run() == nil
})

func needTools(t testing.TB) {
	t.Helper()
	testenv.Root(t)
	needCompiler(t)
}

func needCompiler(t testing.TB) {
	t.Helper()
	if !haveHeader() {
		testenv.Unavailable(t, "needs a C compiler and infiniband/verbs.h (libibverbs-dev)")
	}
}

// Precompile builds the library into the user's cache, and returns the environment entry with which a guest of the
// lab finds it there. Compiling under emulation would be slow.
func Precompile(t testing.TB) (env string) {
	t.Helper()
	needCompiler(t)
	cache, err := os.UserCacheDir()
	if err == nil {
		_, err = library()
	}
	if err != nil {
		t.Fatal(err)
	}
	return "XDG_CACHE_HOME=" + cache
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
