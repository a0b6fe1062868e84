//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

const pointTimeout = 2 * time.Minute

// finding is what a point saw, and whether that bears its claim out.
type finding struct {
	holds bool
	seen  string
}

func found(holds bool, format string, args ...any) (finding, error) {
	return finding{holds, fmt.Sprintf(format, args...)}, nil
}

// check runs the points, and returns the report.
func (r *rig) check(ctx context.Context, chosen []string) string {
	var summary, details strings.Builder
	fmt.Fprintf(&summary, "rocecap hardware check, %s\n%v: driver %s, board %q, firmware %q, VF %t, rate %q, netdevs %v\n",
		time.Now().UTC().Format(time.RFC3339), r.Port, r.Device.Driver, r.Device.Board, r.Device.Firmware, r.Device.VF, r.Port.Rate, r.Netdevs)
	if r.Device.Software {
		summary.WriteString("This is a software device: nothing below says anything about hardware.\n")
	}
	for _, name := range []string{"LD_LIBRARY_PATH", "LD_PRELOAD"} {
		if value := os.Getenv(name); value != "" {
			fmt.Fprintf(&summary, "%s=%s is set, so libibverbs may not be the system's.\n", name, value)
		}
	}
	summary.WriteString("\n")

	for _, p := range points {
		r.log = nil
		verdict, seen := r.settle(ctx, p, slices.Contains(chosen, p.name))
		line := text.Line(fmt.Sprintf("%-10s %-12s %s", p.name, verdict, seen))
		fmt.Println(line)
		summary.WriteString(line + "\n")
		r.writeLog(&details, p.name+": "+p.claim)
	}
	r.log = nil
	for _, command := range [][]string{{r.rocecap, "doctor", r.Port.String()}, {r.rocecap, "devices"}, {"ofed_info", "-s"}} {
		_ = r.run(ctx, command...) // The log has the outcome.
	}
	r.writeLog(&details, "the host")
	return summary.String() + details.String()
}

func (r *rig) settle(ctx context.Context, p point, chosen bool) (verdict, seen string) {
	if !chosen {
		return "not run", "add INTRUSIVE=" + p.name + ": " + p.harm
	}
	ctx, cancel := context.WithTimeout(ctx, pointTimeout)
	defer cancel()
	var f finding
	err := ctx.Err()
	if err == nil {
		f, err = p.run(r, ctx)
	}
	switch {
	case ctx.Err() != nil:
		return "open", "interrupted, or out of time"
	case err != nil:
		return "open", err.Error()
	case f.holds:
		return "confirmed", f.seen
	}
	return "CONTRADICTED", f.seen
}

func (r *rig) writeLog(out *strings.Builder, title string) {
	fmt.Fprintf(out, "\n== %s\n", title)
	for _, entry := range r.log {
		for line := range strings.Lines(entry) {
			out.WriteString(text.Line(strings.ReplaceAll(strings.TrimRight(line, "\n"), "\t", " ")) + "\n")
		}
	}
}

// The reasons for which a point stays open.
var (
	errNoPeer    = errors.New("needs PEER, a host that runs 'rping -s -P'")
	errNoSniffer = errors.New("needs the verbs source, which does not open here")
)
