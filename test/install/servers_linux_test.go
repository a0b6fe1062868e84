package install

import (
	"path/filepath"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// The apt-get of this test installs a made-up server, which starts itself with Debian's own helpers.
const aptGet = `#!/bin/sh -e
case "$*" in *install*) ;; *) exit 0 ;; esac
printf '[Service]\nExecStartPre=touch /run/started\nExecStart=sleep 600\n[Install]\nWantedBy=multi-user.target\n' >/lib/systemd/system/made-up.service
DPKG_MAINTSCRIPT_PACKAGE=made-up deb-systemd-helper enable made-up.service
systemctl daemon-reload
systemctl is-enabled made-up
deb-systemd-invoke start made-up.service`

func testServersStayOff(t *testing.T) {
	h := boot(t, filepath.Join(testenv.RepoDir(t), "scripts"))
	h.write(t, "/usr/local/bin/apt-get", aptGet)
	h.run(t, `chmod +x /usr/local/bin/apt-get; cp -R /mnt scripts; printf 'test made-up\nservers made-up\n' >scripts/packages.txt`)
	const state = "systemctl show made-up --property ActiveState,UnitFileState | sort; ls /run/started /usr/sbin/policy-rc.d 2>/dev/null || true"

	h.mentions(t, "sh scripts/install-packages test", "enabled")
	h.prints(t, state, "ActiveState=inactive\nUnitFileState=disabled")

	// The administrator's policy stays, even one that lets the server start for a moment.
	h.run(t, "ln -s /bin/true /usr/sbin/policy-rc.d; rm -r /var/lib/systemd/deb-systemd-helper-enabled; sh scripts/install-packages test")
	h.prints(t, state, "ActiveState=inactive\nUnitFileState=disabled\n/run/started\n/usr/sbin/policy-rc.d")
}
