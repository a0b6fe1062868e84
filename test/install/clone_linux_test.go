package install

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// release is the tag that the clone gets.
const release = "1.2.3"

// clone is a git clone of the working tree, uncommitted changes and all.
type clone struct {
	shell
	dir, commit string
}

func newClone(t *testing.T) clone {
	t.Helper()
	testenv.Program(t, "git")
	testenv.Program(t, "make")
	origin, dir := t.TempDir(), t.TempDir()
	in(testenv.RepoDir(t)).run(t, "git ls-files -z --cached --others --exclude-standard | "+
		"tar --create --null --ignore-failed-read --files-from - | tar --extract --no-same-owner --directory "+origin)
	in(origin).run(t, "git init -q; git add --all --force; GIT_COMMITTER_DATE=2026-03-04T05:06:07Z git commit -qm all; git tag v"+release)
	in(dir).run(t, "git clone -q file://"+origin+" .")
	return clone{in(dir), dir, in(origin).run(t, "git rev-parse HEAD")}
}

func (c clone) dist() string { return filepath.Join(c.dir, "dist") }

// build spells out the fields of version --json, so that renaming one fails here.
type build struct {
	Version, Commit, Go, Platform string
	Modified, Verbs               bool
}

func (c clone) wantBuild(t *testing.T, versionJSON, arch string) {
	t.Helper()
	want := build{Version: "v" + release, Commit: c.commit, Go: runtime.Version(), Platform: "linux/" + arch, Verbs: true}
	if got := decode[build](t, versionJSON); got != want {
		t.Errorf("the build is %+v, want %+v", got, want)
	}
}

// These variables tell the guest where the host has built.
const (
	cloneVariable  = "ROCECAP_TEST_CLONE"
	commitVariable = "ROCECAP_TEST_COMMIT"
	stagedVariable = "ROCECAP_TEST_STAGED"
)

func TestFromClone(t *testing.T) {
	if lab.InGuest() {
		dir := os.Getenv(cloneVariable)
		t.Run("Guest", func(t *testing.T) { testInGuest(t, clone{in(dir), dir, os.Getenv(commitVariable)}) })
		return
	}
	if testing.Short() {
		t.Skip("builds everything twice, which -short leaves out")
	}
	t.Parallel()
	c := newClone(t)
	c.run(t, "make")
	// -trimpath would compile every dependency again. The cross-build, which must anyway, keeps it.
	c.run(t, `make package PACKAGE_BUILDFLAGS= MAINTAINER="The Site's Packager" LICENSE=LicenseRef-Site`)
	c.prints(t, "git status --porcelain", "")
	for name, test := range map[string]func(*testing.T, clone){
		"Guest": testInGuest, "DestDir": testDestDir, "Tarball": testTarball, "NoVerbs": testNoVerbs, "Arm64": testArm64,
		"Manual": testManual, "Shells": testShells,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

// testInGuest runs every scenario that starts systemd or installs into system folders. They share one guest.
func testInGuest(t *testing.T, c clone) {
	test := lab.Test{Kernels: []lab.Kernel{lab.Linux612}, Timeout: 15 * time.Minute, Guest: func(t *testing.T) {
		t.Run("ServersStayOff", testServersStayOff)
		t.Run("ForeignProgram", func(t *testing.T) { testForeignProgram(t, os.Getenv(stagedVariable)) })
		t.Run("MakeInstall", func(t *testing.T) { testMakeInstall(t, c) })
		t.Run("Deb", func(t *testing.T) { testDeb(t, c) })
		t.Run("RPM", func(t *testing.T) { testRPM(t, c) })
		t.Run("Unit", func(t *testing.T) { testUnit(t, c) })
	}}
	if !lab.InGuest() {
		staged := t.TempDir()
		c.run(t, "sh packaging/stage ./rocecap "+staged)
		test.Env = []string{cloneVariable + "=" + c.dir, commitVariable + "=" + c.commit, stagedVariable + "=" + staged, standin.Precompile(t)}
	}
	lab.Run(t, test)
}

func testMakeInstall(t *testing.T, c clone) {
	h := boot(t, c.dir)
	h.refuses(t, "go version", "not found")
	const files = "find /usr/local/{bin,share,lib/systemd} /etc/systemd -name '*rocecap*' 2>/dev/null || true"
	h.prints(t, files, "")
	h.mentions(t, "umask 077; make -C /mnt install", "systemctl enable --now rocecap")
	h.prints(t, "find /usr/local/{bin,share,lib/systemd} /etc/rocecap -path '*rocecap*' ! -perm -044", "")
	h.unitHas(t, "ActiveState", "inactive")
	h.unitHas(t, "UnitFileState", "disabled")
	h.prints(t, "systemd-analyze verify rocecap.service", "")
	h.run(t, "cmp /etc/rocecap/config.yaml /mnt/examples/config.yaml")

	h.run(t, "umount /mnt")
	h.runsDemo(t)
	c.wantBuild(t, h.run(t, "rocecap version --json"), runtime.GOARCH)
	h.mentions(t, "rocecap version", "rocecap v"+release+"\n", c.commit+"\n", "verbs:    built in")
	h.prints(t, "rocecap --version", h.run(t, "rocecap version"))

	// With no RDMA device the example runs all the same, as it must at boot.
	h.run(t, "systemctl enable --now rocecap")
	h.mentions(t, "rocecap status", "idle")
	h.write(t, "/tmp/uninstall", c.run(t, "cat packaging/uninstall"))
	h.run(t, "sh uninstall")
	h.unitHas(t, "ActiveState", "inactive")
	h.prints(t, files, "")
	h.run(t, "test -f /etc/rocecap/config.yaml -a -d /var/lib/rocecap")
}

func testDestDir(t *testing.T, c clone) {
	root := t.TempDir() + "/a b"
	where := " PREFIX=/opt/rocecap DESTDIR='" + root + "'"
	c.run(t, "make install"+where)
	in(root).mentions(t, "cat opt/rocecap/lib/systemd/system/rocecap.service",
		"\nExecStart=/opt/rocecap/bin/rocecap run -c /etc/rocecap/config.yaml\n", "\nExecReload=/opt/rocecap/bin/rocecap reload\n")

	in(root).run(t, "echo mine >etc/rocecap/config.yaml")
	c.mentions(t, "make install"+where, "Kept")
	c.run(t, "make uninstall"+where)
	in(root).prints(t, "grep -r ''", "etc/rocecap/config.yaml:mine")

	c.refuses(t, "make install"+where+" PREFIX=relative", "absolute path")
	c.refuses(t, "make install"+where+" GO=absent --what-if cmd/rocecap/main.go", "out of date", "run make first")
}
