// Package numa keeps the work on a NIC's frames on the CPUs next to it.
package numa
