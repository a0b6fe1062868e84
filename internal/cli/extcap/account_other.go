//go:build !linux

package extcap

import (
	"io"
	"os/user"
)

func onlyRootCanChange(string) bool { return false }

func runAs(*user.User, io.Writer, string, ...string) error { return errNotLinux }
