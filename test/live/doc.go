// Package live tests the built rocecap from outside, as a user runs it: on veth pairs in network namespaces of
// their own, and on other kernels in the lab's guests. The tests need root.
package live
