package extcap

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const (
	nobody = 65534
	// mountProgram is a script that shows the folder $0 as programFolder.
	programFolder = "/run/programs"
	mountProgram  = `mount -t tmpfs -o mode=755 none /run && mkdir ` + programFolder + ` && mount --bind "$0" ` + programFolder
)

// account is a wire whose commands run as the user nobody, in a mount namespace
// where that user has a home, sudo has the test's own rules, and rocecap is not under /tmp.
type account struct {
	wire
	etc string
}

func newAccount(t *testing.T) account {
	t.Helper()
	t.Parallel()
	w := newWire(t)
	testenv.Program(t, "sudo")
	etc := t.TempDir()
	must(t, os.Chmod(filepath.Dir(etc), 0o755))
	must(t, os.Chmod(etc, 0o755))
	must(t, os.Chown(w.home, nobody, nobody))
	program, err := os.ReadFile(w.rocecap)
	must(t, err)
	w.rocecap = filepath.Join(programFolder, "rocecap")
	// A child that another test forks meanwhile would hold the file open for writing.
	syscall.ForkLock.RLock()
	err = os.WriteFile(filepath.Join(etc, "rocecap"), program, 0o755)
	syscall.ForkLock.RUnlock()
	must(t, err)
	passwd := "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::" + w.home + ":/bin/sh\n"
	must(t, os.WriteFile(filepath.Join(etc, "passwd"), []byte(passwd), 0o644))
	const enter = mountProgram + ` && mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/sudoers" /etc/sudoers &&
		exec setpriv --reuid 65534 --regid 65534 --clear-groups "$@"`
	w.prefix = []string{"unshare", "--mount", "sh", "-c", enter, etc}
	a := account{w, etc}
	a.allow("")
	return a
}

func (a account) allow(rule string) {
	const unlogged = "Defaults !syslog, !fqdn, !pam_session, !pam_acct_mgmt, !mailerpath, use_pty\n"
	must(a.t, os.WriteFile(filepath.Join(a.etc, "sudoers"), []byte(unlogged+rule+"\n"), 0o440))
}

func (a account) allowServe() { a.allow("nobody ALL=(root) NOPASSWD: " + a.rocecap + " extcap serve") }

func TestAUserFollowsTheAdviceOfInstall(t *testing.T) {
	a := newAccount(t)
	advice := a.start(a.rocecap, "extcap", "install").exits(0).Stderr()
	if strings.Contains(advice, "warning") {
		t.Error("install says that tshark does not load the link")
	}
	wantText(t, advice, "payload", "any netdev")
	a.capture("").refuses("not permitted", "-o extcap.rocecap_netdev.sudo:true")
	a.capture("", "sudo:true").refuses("sudo failed", "sudoers rule")

	a.allow(regexp.MustCompile(`nobody ALL=.*`).FindString(advice))
	tshark := a.capture("qpn 0x12", "sudo:true", "snap:headers").ready()
	a.wantAttached(true)
	a.send(threeQPs()...)
	tshark.shows("2\t54\n4\t54\n").signal(syscall.SIGINT).quietly()
	a.awaitDetached()

	a.start("sudo", "-n", a.rocecap, "capture", "-i", "near", "--duration", "1").exits(1)
	wantText(t, a.start(a.rocecap, "extcap", "install", "--system").exits(1).Stderr(), "with sudo")
}

// callThroughSudo lets cat read the FIFO, and runs the program in the shell's place.
func (a account) callThroughSudo(args ...string) *process {
	const script = `rm -f fifo; mkfifo fifo; cat fifo >out.pcapng & exec "$@" --capture --extcap-interface rocecap-netdev --fifo fifo --sudo`
	return a.start(slices.Concat([]string{"sh", "-c", script, "sh", a.rocecap, "--netdev", "near"}, args)...)
}

func TestRootsCaptureEndsWhenItsCallerIsKilled(t *testing.T) {
	a := newAccount(t)
	a.allowServe()
	a.callThroughSudo().await("the programs", a.attached).signal(syscall.SIGKILL)
	a.awaitDetached()
}

func TestLimitsOfWhatGoesThroughSudo(t *testing.T) {
	a := newAccount(t)
	a.allowServe()
	must(t, os.WriteFile(filepath.Join(a.home, "list"), []byte("0x12\n"), 0o644))
	for args, want := range map[[2]string]string{
		{"--filter", "qpn @list"}: "may not hold an @", {"--extcap-capture-filter", "qpn @list"}: "may not hold an @",
		{"--buffer", "2GiB"}: "at most 1 GiB", {"--netdev", "absent"}: `"absent"`,
	} {
		if said := a.callThroughSudo(args[:]...).exits(1).Stderr(); strings.Count(said, "\n") != 1 || !strings.Contains(said, want) {
			t.Errorf("%s: want one line with %q", args, want)
		}
	}
	wantText(t, a.start(a.rocecap, "extcap", "serve").exits(2).Stderr(), "no request")
}

func TestInstallUnderSudoIsForTheCaller(t *testing.T) {
	a := newAccount(t)
	a.allow("nobody ALL=(root) NOPASSWD: " + a.rocecap)
	said := a.start("sudo", "-n", a.rocecap, "extcap", "install").exits(0).Stderr()
	link := regexp.MustCompile(`linked (\S+) to`).FindStringSubmatch(said)
	if link == nil || !strings.HasPrefix(link[1], a.home) {
		t.Fatal("the link is not in the caller's home")
	}
	for path := link[1]; path != a.home; path = filepath.Dir(path) {
		var stat syscall.Stat_t
		if must(t, syscall.Lstat(path, &stat)); stat.Uid != nobody {
			t.Errorf("%s belongs to user %d", path, stat.Uid)
		}
	}
	wantText(t, a.start("sudo", "-n", a.rocecap, "extcap", "uninstall").exits(0).Stderr(), "removed "+link[1])
}

func TestACopyThatAUserCanChangeIsNotTrusted(t *testing.T) {
	t.Parallel()
	for name, loosen := range map[string]func(dir string) error{
		"user folder":   func(dir string) error { return os.Chown(dir, nobody, nobody) },
		"sticky folder": func(dir string) error { return os.Chmod(dir, os.ModeSticky|0o777) },
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			must(t, loosen(a.etc))
			// --dir needs no tshark.
			if said := a.start("env", "PATH=", a.rocecap, "extcap", "install", "--dir", "any").exits(0).Stderr(); strings.Contains(said, "NOPASSWD") {
				t.Error("install advises a rule that would make the user root")
			}
			wantText(t, a.start(a.rocecap, "extcap", "install", "--system").exits(1).Stderr(), "others than root can change")
		})
	}
}
