// Package loader loads rocecap's BPF programs, attaches them to network
// interfaces, installs filters and reads the counters. It works on Linux only.
// The programs never alter, drop or redirect a frame.
package loader
