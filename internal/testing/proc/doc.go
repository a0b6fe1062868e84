// Package proc runs child processes that do not outlive their parent.
//
// Tests call Start or Run, which keep the output and fail the test when a wait is in vain. Programs such as the
// benchmark call StartChild, which returns errors.
package proc
