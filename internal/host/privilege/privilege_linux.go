package privilege

import "golang.org/x/sys/unix"

// Has reports whether the calling thread has a capability, such as unix.CAP_NET_RAW, in effect.
func Has(capability int) bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	return unix.Capget(&header, &sets[0]) == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}
