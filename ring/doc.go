// Package ring drains the memory that the kernel's capture programs write to,
// and yields the frames in batches, in time order, without copying them. It
// works on Linux only.
package ring
