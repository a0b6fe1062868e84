package extcap

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestInstallForAllUsers(t *testing.T) {
	a := newAccount(t)
	folder := regexp.MustCompile(`(?m)^(?:Global )?Extcap path:\s*(.*)`).FindStringSubmatch(testenv.Tshark(t, "-G", "folders"))
	lua := regexp.MustCompile(`(?m)^Global Lua Plugins:\s*(.*)`).FindStringSubmatch(testenv.Tshark(t, "-G", "folders"))
	if folder == nil || lua == nil {
		t.Fatal("tshark names no folders for extcaps and Lua")
	}
	// As root, with folders of the test's laid over Wireshark's.
	a.prefix = []string{"unshare", "--mount", "sh", "-c", mountProgram + ` && mount --bind "$1" "$2" && mount --bind "$3" "$4" && shift 4 && exec "$@"`,
		a.etc, t.TempDir(), folder[1], t.TempDir(), lua[1]}
	wantText(t, a.start(a.rocecap, "extcap", "install", "--system").exits(0).Stderr(), "linked "+folder[1], "USER ALL=(root)")
	if got := a.listed(); len(got) == 0 {
		t.Error("tshark lists no interface")
	}
	wantText(t, a.start("tshark", "-G", "protocols").exits(0).Stdout(), "Open MPI\tOMPI\tompi")
	wantText(t, a.start(a.rocecap, "extcap", "install", "--system").exits(0).Stderr(), "up to date")
	wantText(t, a.start(a.rocecap, "extcap", "uninstall", "--system").exits(0).Stderr(), "removed "+folder[1], "removed "+lua[1])
	a.start("touch", lua[1]+"/rocecap-ompi.lua").exits(0)
	wantText(t, a.start(a.rocecap, "extcap", "install", "--system").exits(1).Stderr(), "left alone")
}

func TestInstallTouchesOnlyItsOwnLink(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	w.prefix = []string{"env", "PATH=" + t.TempDir()} // --dir needs no tshark
	link := filepath.Join(w.home, "new", "rocecap")
	run := func(command string, status int, want string) {
		t.Helper()
		wantText(t, w.start(w.rocecap, "extcap", command, "--dir", "new").exits(status).Stderr(), want)
	}
	run("install", 0, "linked")
	run("install", 0, "already")
	run("uninstall", 0, "removed")
	run("uninstall", 0, "there is no")

	must(t, os.Symlink(filepath.Join(w.home, "gone", "rocecap"), link))
	run("install", 0, "linked")
	if target, err := os.Readlink(link); err != nil || target != w.rocecap {
		t.Errorf("the link leads to %q, %v", target, err)
	}

	for _, lay := range []func() error{
		func() error { return os.WriteFile(link, []byte("#!/bin/sh\n"), 0o755) },
		func() error { return os.Symlink(os.Args[0], link) },
		func() error { return os.Symlink("gone", link) },
		func() error { return os.Mkdir(link, 0o755) },
	} {
		must(t, os.Remove(link))
		must(t, lay())
		before, err := os.Lstat(link)
		must(t, err)
		run("install", 1, "left alone")
		run("uninstall", 1, "left alone")
		if after, err := os.Lstat(link); err != nil || !os.SameFile(before, after) {
			t.Errorf("a %v was replaced: %v", before.Mode(), err)
		}
	}
	wantText(t, w.start(w.rocecap, "extcap", "install").exits(1).Stderr(), "tshark", "--dir")
}

func TestInstallWarnsOfAFolderThatTsharkIgnores(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	if len(w.listed()) > 0 {
		t.Skip("rocecap is installed in this machine's Wireshark")
	}
	wantText(t, w.start(w.rocecap, "extcap", "install", "--dir", "elsewhere").exits(0).Stderr(), "does not load it")
}
