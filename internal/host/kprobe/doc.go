// Package kprobe attaches BPF programs to kernel functions.
//
// That takes CAP_PERFMON, except where kernel.perf_event_paranoid is 3 or more, as on Debian and Ubuntu. There it
// takes CAP_SYS_ADMIN, which the daemon gives up, so an opener in a process of its own makes that one call for it.
package kprobe
