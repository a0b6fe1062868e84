package install

import (
	"debug/elf"
	"go/version"
	"runtime"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func testDeb(t *testing.T, c clone) {
	h := boot(t, c.dist())
	h.run(t, "dpkg --install /mnt/rocecap_"+release+"-1_"+runtime.GOARCH+".deb")
	h.prints(t, "dpkg --verify rocecap", "")
	h.mentions(t, "dpkg --status rocecap", "Maintainer: The Site's Packager\n", "Recommends: libibverbs1", "Conffiles:\n /etc/rocecap/config.yaml ")
	h.unitHas(t, "ActiveState", "inactive")
	h.unitHas(t, "UnitFileState", "disabled")
	h.run(t, "systemctl preset rocecap")
	h.unitHas(t, "UnitFileState", "disabled")
	h.prints(t, "systemd-analyze verify rocecap.service", "")
	h.runsDemo(t)
	c.wantBuild(t, h.run(t, "rocecap version --json"), runtime.GOARCH)

	h.run(t, "echo '# mine' >>/etc/rocecap/config.yaml; systemctl enable --now rocecap; mv rocecap-demo.pcapng /var/lib/rocecap")
	pid := h.run(t, "systemctl show rocecap --value --property MainPID")
	h.mentions(t, "dpkg --install /mnt/*.deb", "systemctl restart rocecap")
	h.unitHas(t, "MainPID", pid)
	h.unitHas(t, "UnitFileState", "enabled")

	h.run(t, "dpkg --remove rocecap")
	h.unitHas(t, "ActiveState", "inactive")
	h.prints(t, "find /etc/systemd /usr/bin -name 'rocecap*'; tail -n 1 /etc/rocecap/config.yaml", "# mine")
	h.run(t, "dpkg --purge rocecap; test ! -e /etc/rocecap; test -s /var/lib/rocecap/rocecap-demo.pcapng")
}

func testRPM(t *testing.T, c clone) {
	testenv.Program(t, "rpm")
	h := boot(t, c.dist())
	const query = "rpm --query --package /mnt/*.rpm "
	h.prints(t, query+"--queryformat '%{VERSION}-%{RELEASE} %{LICENSE} %{RECOMMENDS}'", release+"-1 LicenseRef-Site libibverbs")
	h.mentions(t, query+"--queryformat '[%{FILENAMES} %{FILEFLAGS:fflags}\\n]'",
		"/etc/rocecap/config.yaml cn\n", "/usr/share/zsh/site-functions/_rocecap", "/usr/share/man/man1/rocecap-capture.1.gz",
		"/usr/lib64/wireshark/plugins/rocecap-ompi.lua")

	// To rpm, a Debian host has no packages at all.
	h.run(t, "rpm --install --nodeps /mnt/*.rpm; rpm --verify --nodeps rocecap")
	h.unitHas(t, "ActiveState", "inactive")
	h.unitHas(t, "UnitFileState", "disabled")
	c.wantBuild(t, h.run(t, "rocecap version --json"), runtime.GOARCH)

	h.run(t, "echo '# mine' >>/etc/rocecap/config.yaml; systemctl enable --now rocecap; touch /var/lib/rocecap/kept")
	pid := h.run(t, "systemctl show rocecap --value --property MainPID")
	h.run(t, "rpm --reinstall --nodeps /mnt/*.rpm")
	h.unitHas(t, "MainPID", pid)
	h.prints(t, "tail -n 1 /etc/rocecap/config.yaml", "# mine")

	h.run(t, "rpm --erase rocecap; test -e /var/lib/rocecap/kept")
	h.unitHas(t, "ActiveState", "inactive")
	h.prints(t, "find /etc/systemd /usr/bin /usr/share/doc -name 'rocecap*'", "")
}

func testTarball(t *testing.T, c clone) {
	dist, name := c.dist(), "rocecap-"+release+"-linux-"+runtime.GOARCH
	here := in(t.TempDir())
	here.prints(t, "tar --list --verbose --numeric-owner --file "+dist+"/"+name+".tar.gz | awk '{print $1, $2, $4}' | sort -u",
		"-rw-r--r-- 0/0 2026-03-04\n-rwxr-xr-x 0/0 2026-03-04\ndrwxr-xr-x 0/0 2026-03-04")
	here.prints(t, "tar --extract --file "+dist+"/"+name+".tar.gz; ls", name)
	here.prints(t, "ls "+name, "bin\ninstall\nlib\nshare\nuninstall")
	c.wantBuild(t, here.run(t, name+"/bin/rocecap version --json"), runtime.GOARCH)

	// It installs what the .deb does, but for where Debian's zsh and Wireshark look.
	here.run(t, "PREFIX=/usr DESTDIR=$PWD/tar "+name+"/install; dpkg-deb --extract "+dist+"/*.deb deb")
	here.prints(t, "mv deb/usr/share/zsh/{vendor-completions,site-functions}; mv deb/usr/lib/*/wireshark/plugins deb/usr/share/rocecap; "+
		"rmdir deb/usr/lib/*/wireshark deb/usr/lib/*-linux-gnu; diff --recursive tar deb", "")
	here.run(t, "PREFIX=/usr DESTDIR=$PWD/tar "+name+"/uninstall")
	here.prints(t, "find tar -type f", "tar/etc/rocecap/config.yaml")
}

func testNoVerbs(t *testing.T, c clone) {
	dist := t.TempDir()
	for _, setting := range []string{"CGO_ENABLED=0", "GOOS=darwin", "CC=absent-gcc", "CGO_CPPFLAGS=-nostdinc"} {
		for _, arch := range []string{runtime.GOARCH, "arm64"} {
			c.refuses(t, "make package DIST="+dist+" GOARCH="+arch+" "+setting, "must have the verbs source")
		}
	}
	in(dist).prints(t, "ls", "")
}

func testArm64(t *testing.T, c clone) {
	for _, program := range []string{"aarch64-linux-gnu-gcc", "qemu-aarch64", "rpm"} {
		testenv.Program(t, program)
	}
	dist := t.TempDir()
	c.run(t, "make package GOARCH=arm64 DIST="+dist)
	here := in(dist)
	here.prints(t, "ls", "rocecap-1.2.3-1.aarch64.rpm\nrocecap-1.2.3-linux-arm64.tar.gz\nrocecap_1.2.3-1_arm64.deb")
	here.run(t, "dpkg-deb --extract *.deb .")
	c.wantBuild(t, here.run(t, "qemu-aarch64 -L /usr/aarch64-linux-gnu usr/bin/rocecap version --json"), "arm64")
	here.mentions(t, "zcat usr/share/man/man1/rocecap-capture.1.gz", `"Mar 2026"`, "NETDEV")
	here.prints(t, "grep --count --fixed-strings "+c.dir+" usr/bin/rocecap || true", "0")

	floor := glibcFloor(t, dist+"/usr/bin/rocecap")
	here.prints(t, "dpkg-deb --field *.deb Architecture Maintainer Depends", "Architecture: arm64\nMaintainer: unspecified\nDepends: libc6 (>= "+floor+")")
	here.mentions(t, "rpm --dbpath $PWD/db --query --package *.rpm --requires --queryformat '%{ARCH}'", "aarch64", "glibc >= "+floor+"\n")
}

// glibcFloor is the newest version of any symbol that the program imports.
func glibcFloor(t *testing.T, path string) string {
	t.Helper()
	file, err := elf.Open(path)
	must(t, err)
	defer file.Close()
	symbols, err := file.ImportedSymbols()
	must(t, err)
	floor := "2.0"
	for _, symbol := range symbols {
		if needed, ok := strings.CutPrefix(symbol.Version, "GLIBC_"); ok && version.Compare("go"+needed, "go"+floor) > 0 {
			floor = needed
		}
	}
	return floor
}
