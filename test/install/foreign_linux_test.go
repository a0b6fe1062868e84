package install

import (
	"testing"
)

// testForeignProgram checks that a program that cannot run on the host replaces nothing.
func testForeignProgram(t *testing.T, staged string) {
	h := boot(t, staged)
	h.run(t, "/mnt/install")
	const state = "find /usr/local/{bin,share/doc} -path '*rocecap*' -printf '%p %i\n'; rocecap version"
	before := h.run(t, state)

	// Byte 18 of an ELF file names its architecture.
	h.run(t, `cp -R /mnt foreign; printf '\0' | dd of=foreign/bin/rocecap bs=1 seek=18 conv=notrunc`)
	h.refuses(t, "foreign/install", "does not run on this host")
	h.prints(t, state, before)
	h.run(t, "DESTDIR=/tmp/image foreign/install; cmp foreign/bin/rocecap image/usr/local/bin/rocecap")
}
