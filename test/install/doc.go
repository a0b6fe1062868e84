// Package install tests building, packaging and installing rocecap as a user would, from a clone of the working tree.
// The packages are built on the host. They are installed in a QEMU guest, where the real systemd runs the real unit.
package install
