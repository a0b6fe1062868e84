//go:build !linux

package control

import (
	"errors"
	"net"
)

var errNeedsLinux = errors.New("the daemon needs Linux")

func listenPrivately(string) (*net.UnixListener, func(), error) { return nil, nil, errNeedsLinux }

func admit(*net.UnixConn) error { return errNeedsLinux }
