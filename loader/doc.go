// Package loader loads rocecap's BPF programs, attaches them to network
// interfaces, installs filters and reads the counters. It works on Linux only.
// The programs never alter a frame, and take none away except on a mirror port.
package loader
