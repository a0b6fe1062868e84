//go:build !unix

package incident

import "os/exec"

// killAsGroup leaves cancellation to kill the program alone, as there are no process groups.
func killAsGroup(*exec.Cmd) {}
