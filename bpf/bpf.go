// Package bpf holds rocecap's BPF programs. The C source is in src; the
// compiled objects are committed, so that building needs no clang.
package bpf

import "github.com/cilium/ebpf"

// Version 2 of the instruction set has no atomic fetch, which needs Linux 5.12.
//go:generate sh -c "go tool bpf2go -no-global-types -cflags \"-O2 -Wall -Werror -mcpu=v2 -idirafter /usr/include/$DOLLAR(gcc -print-multiarch)\" capture src/capture.c"

// Spec returns a fresh copy of the programs and their maps, for package loader
// to configure. The names and layouts in it may change with any release.
func Spec() (*ebpf.CollectionSpec, error) {
	return loadCapture()
}
