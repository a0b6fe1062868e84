//go:build linux

// Labrun runs a command as root in one of the lab's guests:
//
//	go run ./internal/testing/lab/labrun 6.1 uname -r
//	go run ./internal/testing/lab/labrun -fabric -out /tmp/out 6.12 sh -c 'rdma link >/run/lab/exchange/links'
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
)

var (
	fabric  = flag.Bool("fabric", false, "first build the Soft-RoCE fabric: rxe0 on ra (192.0.2.1), rxe1 on rb (192.0.2.2)")
	out     = flag.String("out", "", "keep what the guest writes to "+lab.Exchange+" in this `folder`")
	timeout = flag.Duration("timeout", 10*time.Minute, "end the guest after this long")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: labrun [flags] KERNEL COMMAND...   (KERNEL is a series, such as 6.1 or 6.12)")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() < 2 {
		flag.Usage()
		os.Exit(2)
	}
	var status int
	var err error
	if lab.InGuest() {
		err = become(flag.Args()[1:])
	} else {
		status, err = boot(lab.Kernel(flag.Arg(0)))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "labrun:", err)
		status = 1
	}
	os.Exit(status)
}

// boot runs labrun again, with the same arguments, in a guest.
func boot(kernel lab.Kernel) (status int, err error) {
	if err := lab.Check(); err != nil {
		return 0, err
	}
	image, err := kernel.Fetch()
	if err != nil {
		return 0, err
	}
	fmt.Fprintln(os.Stderr, "labrun: booting", image)
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	job := lab.Job{Command: append([]string{self}, os.Args[1:]...), Output: os.Stdout, Exchange: *out}
	if job.Dir, err = os.Getwd(); err != nil {
		return 0, err
	}
	if *out == "" {
		if job.Exchange, err = os.MkdirTemp("", "labrun-"); err != nil {
			return 0, err
		}
		defer func() { _ = os.RemoveAll(job.Exchange) }()
	} else if err := os.MkdirAll(*out, 0o755); err != nil {
		return 0, err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	return image.Boot(ctx, job)
}

// become replaces labrun with the command.
func become(command []string) error {
	if *fabric {
		if _, err := lab.StartFabric(); err != nil {
			return err
		}
	}
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	return syscall.Exec(path, command, os.Environ())
}
