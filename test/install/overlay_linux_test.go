package install

import (
	"os/exec"
	"strconv"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// layOver shows the folder usr over /usr, read-only. It hides the machine's own rocecap, and the folders that the
// daemon and man write to. It adds terminals, which a stand-in host lacks, for zsh.
const layOver = `for folder in /run /var/cache; do mount -t tmpfs tmpfs $folder; done
mount -t overlay -o "ro,lowerdir=$PWD/usr:/usr" overlay /usr
mount -t tmpfs tmpfs /usr/local
mkdir /dev/pts; mount -t devpts -o newinstance devpts /dev/pts; ln -s pts/ptmx /dev/ptmx
echo ready >&2; exec sleep infinity`

// withDeb is a shell on a stand-in host, where the files of the .deb appear in their places. Nothing is installed
// and no systemd runs, so it needs no guest, in which shells and man would take minutes.
func withDeb(t *testing.T, c clone, devices ...standin.Device) shell {
	t.Helper()
	for _, program := range []string{"dpkg-deb", "nsenter", "ip"} {
		testenv.Program(t, program)
	}
	files, home := t.TempDir(), t.TempDir()
	in(files).run(t, "dpkg-deb --extract "+c.dist()+"/*.deb .")
	first := in(files)(layOver)
	holder := proc.Start(t, standin.ForTest(t, standin.Host{Devices: devices}).Start, first)
	holder.AwaitStderr("ready")
	return func(script string) *exec.Cmd {
		cmd := exec.Command("nsenter", "--target", strconv.Itoa(holder.PID()), "--mount", "--net",
			"bash", "-e", "-o", "pipefail", "-c", "cd; "+script)
		cmd.Env = []string{"PATH=" + rootPath, "HOME=" + home, "LC_ALL=C.UTF-8"}
		return cmd
	}
}
