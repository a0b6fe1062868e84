//go:build linux

// Command hardware-check tests, on a real NIC, what rocecap assumes about
// sniffing, and writes a report. See docs/hardware-check.md.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

// rig is the host under test.
type rig struct {
	rdma.Target
	rocecap string
	// peer runs the servers. It is invalid if none was given.
	peer netip.Addr
	vf   string
	// scratch holds the captures, which do not outlive the check.
	scratch string
	// log collects the commands of the current point, and their messages.
	log []string
	// sniffs says whether the verbs source opened.
	sniffs bool
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "hardware-check:", text.Line(err.Error()))
		os.Exit(1)
	}
}

func run() error {
	r := &rig{}
	flag.StringVar(&r.rocecap, "rocecap", "./rocecap", "the program to check")
	device := flag.String("device", "", "the RDMA `DEVICE[:PORT]`")
	peer := flag.String("peer", "", "the `ADDRESS` of a host that runs 'rping -s -P -S 2048'")
	flag.StringVar(&r.vf, "vf", "", "the RDMA `DEVICE` of one of its virtual functions")
	intrusive := flag.String("intrusive", "", "intrusive `POINTS` to add, with commas, or all")
	path := flag.String("report", "hardware-check.txt", "the `FILE` to write")
	flag.Parse()

	chosen, err := choose(*intrusive)
	if err != nil {
		return err
	}
	if err := r.aim(strings.TrimSpace(*device), strings.TrimSpace(*peer)); err != nil {
		return err
	}
	r.announce(chosen, *path)
	if !agreed() {
		return errors.New("nothing was done")
	}
	file, err := os.OpenFile(*path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return fmt.Errorf("%w: give REPORT=FILE a new name in a folder that can be written", err)
	}
	if r.scratch, err = os.MkdirTemp("", "rocecap-check"); err != nil {
		return errors.Join(err, file.Close())
	}
	defer func() { _ = os.RemoveAll(r.scratch) }()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	_, err = file.WriteString(r.check(ctx, chosen))
	if err = errors.Join(err, file.Close()); err == nil {
		fmt.Printf("\nThe report is in %s. It holds addresses and process names but no payload: read it, then send it to the project.\n", *path)
	}
	return err
}

// choose returns the names of the points to run.
func choose(intrusive string) ([]string, error) {
	asked := strings.FieldsFunc(strings.ToLower(intrusive), func(c rune) bool { return c == ',' || c == ' ' })
	var chosen, offered []string
	for _, p := range points {
		if p.harm != "" {
			offered = append(offered, p.name)
		}
		if p.harm == "" || slices.Contains(asked, p.name) || slices.Contains(asked, "all") {
			chosen = append(chosen, p.name)
		}
	}
	for _, name := range asked {
		if name != "all" && !slices.Contains(offered, name) {
			return nil, fmt.Errorf("%q is not an intrusive point: use all, or some of %s", name, strings.Join(offered, ","))
		}
	}
	return chosen, nil
}

func (r *rig) aim(device, peer string) (err error) {
	if device == "" {
		return errors.New("name the device: make hardware-check DEVICE=mlx5_0")
	}
	if peer != "" {
		if r.peer, err = netip.ParseAddr(peer); err != nil {
			return fmt.Errorf("PEER=%q is not an IP address: give that of the other host's RDMA port", peer)
		}
	}
	if r.Target, err = rdma.Resolve(device); err == nil && r.Device == nil {
		return fmt.Errorf("%s has no RDMA device: see 'rocecap devices'", device)
	}
	return err
}

func (r *rig) announce(chosen []string, path string) {
	fmt.Printf("This opens sniffers on %v for up to a minute each, which can slow its RDMA traffic.\n", r.Port)
	if r.peer.IsValid() {
		fmt.Printf("It sends test traffic to %v and nowhere else.\n", r.peer)
	} else {
		fmt.Println("Without PEER it sends nothing to the network, and most points stay open: see docs/hardware-check.md.")
	}
	fmt.Printf("It deletes its captures, and writes %s. It will:\n\n", path)
	for _, p := range points {
		if slices.Contains(chosen, p.name) {
			fmt.Printf("  %-10s %s\n", p.name, p.method)
			if p.harm != "" {
				fmt.Printf("  %-10s INTRUSIVE: %s\n", "", p.harm)
			}
		}
	}
	fmt.Println()
}

// agreed asks only where somebody can answer.
func agreed() bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return true
	}
	fmt.Print("Go ahead? [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}
