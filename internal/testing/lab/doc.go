// Package lab runs tests and commands under other Linux kernels, in QEMU guests that have no network card.
//
// It reaches what the host's kernel may lack: Soft-RoCE, older BPF verifiers, and tc without TCX. A guest sees the
// host's files read-only, except for /run, /dev, /proc and /sys, which are its own. It can write to /run and to an
// exchange folder that the host reads afterwards.
//
// Tests call Run. To try something by hand, see the labrun command.
package lab
