// Package install tests building, packaging and installing rocecap as a user would, from a clone of the working tree.
// What is installed lands in an overlay that only the test sees, where the real systemd runs the real unit.
package install
