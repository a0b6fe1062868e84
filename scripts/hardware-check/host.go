//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/host/counters"
)

// daemon is a "rocecap run" on the port, with its files in the scratch folder.
type daemon struct {
	*process
	socket string
}

func (r *rig) startDaemon(ctx context.Context) (*daemon, error) {
	folder, err := os.MkdirTemp(r.scratch, "")
	if err != nil {
		return nil, err
	}
	path, socket := filepath.Join(folder, "config.yaml"), filepath.Join(folder, "socket")
	settings := fmt.Sprintf("version: 1\ndirectory: %q\nsocket: %q\ndisk_budget: 256MiB\nmin_free: 1MiB\npolicies:\n"+
		"  - {name: check, device: %q, recorder: {memory: 16MiB}, triggers: [{counter: qp-errors}, {event: stall}, {event: qp-error}]}\n",
		filepath.Join(folder, "data"), socket, r.Port.String())
	if err := os.WriteFile(path, []byte(settings), 0o600); err != nil {
		return nil, err
	}
	p, err := r.start(ctx, r.rocecap, "run", "-c", path)
	if err != nil {
		return nil, err
	}
	answers := func() bool { return exec.CommandContext(ctx, r.rocecap, "status", "--socket", socket).Run() == nil }
	if !await(ctx, 20*time.Second, func() bool { return p.Exited() || answers() }) || p.Exited() {
		return nil, errors.Join(errors.New("the daemon did not become healthy"), p.stop())
	}
	return &daemon{p, socket}, nil
}

// firmwareCommands is how many the driver has sent to the device, for anybody.
func (r *rig) firmwareCommands() (total uint64, err error) {
	paths, _ := filepath.Glob(filepath.Join("/sys/kernel/debug/mlx5", r.Device.PCI, "commands/*/n"))
	if len(paths) == 0 {
		return 0, errors.New("needs mlx5, and debugfs at /sys/kernel/debug")
	}
	for _, path := range paths {
		text, readErr := os.ReadFile(path)
		n, parseErr := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		if err := errors.Join(readErr, parseErr); err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

func (r *rig) commandRate(ctx context.Context, length time.Duration) (float64, error) {
	before, err := r.firmwareCommands()
	if err != nil {
		return 0, err
	}
	await(ctx, length, func() bool { return false })
	after, err := r.firmwareCommands()
	return float64(after-before) / length.Seconds(), err
}

func (r *rig) firmware(ctx context.Context) (finding, error) {
	const most, settling = 40, 15 * time.Second
	others, err := r.commandRate(ctx, 10*time.Second)
	if err != nil {
		return finding{}, err
	}
	d, err := r.startDaemon(ctx)
	if err != nil {
		return finding{}, err
	}
	traffic := r.Port.Traffic()
	await(ctx, settling, d.Exited)
	all, err := r.commandRate(ctx, 30*time.Second)
	if err = errors.Join(err, d.stop()); err != nil {
		return finding{}, err
	}
	if r.Port.Traffic() != traffic && all-others > most {
		return finding{}, fmt.Errorf("the port was not idle, and the daemon added %.1f commands a second", all-others)
	}
	return found(all-others <= most, "%.1f commands a second with the daemon, and %.1f without", all, others)
}

var pauseCounter = regexp.MustCompile(`^(rx_prio\d)_pause$`)

func (r *rig) pfc(context.Context) (finding, error) {
	if !r.isMlx5() {
		return finding{}, errors.New("needs mlx5")
	}
	sampler := counters.NewSampler(r.Target)
	defer sampler.Close()
	var names, priorities, lacking []string
	for _, c := range sampler.EthtoolCounters(time.Now()) {
		names = append(names, c.Name)
	}
	for _, name := range slices.Compact(slices.Clone(names)) {
		if match := pauseCounter.FindStringSubmatch(name); match != nil {
			priorities = append(priorities, match[1])
			for _, suffix := range []string{"_pause_duration", "_discards"} {
				if !slices.Contains(names, match[1]+suffix) {
					lacking = append(lacking, match[1]+suffix)
				}
			}
		}
	}
	if len(priorities) == 0 {
		return finding{}, errors.New("no priority has rx_prioN_pause: if 'dcb pfc show dev " + r.Port.Netdev + "' has one on, that contradicts the assumption")
	}
	return found(len(lacking) == 0, "pauses are counted for %v, which lack %v", priorities, lacking)
}

func (r *rig) switchdev(ctx context.Context) (finding, error) {
	if !r.Port.Uplink {
		return finding{}, errors.New("the port is not the uplink of a card in switchdev mode")
	}
	sampler := counters.NewSampler(r.Target)
	defer sampler.Close()
	sampler.Rises(time.Now())
	before := sampler.Traffic(time.Now())
	h, err := r.captureRping(ctx, "auto", r.Port, nil)
	if err != nil {
		return finding{}, err
	}
	rate := sampler.Traffic(time.Now()).RateSince(before)
	rises, _ := sampler.Rises(time.Now())
	rises = slices.DeleteFunc(rises, func(m counters.Move) bool { return !strings.HasPrefix(m.Name, "vport_") })
	return found(h.whole() && len(rises) == 0, "on %v (%s), %v; %d vport_ counters rose, and the traffic was %.0f frames a second", r.Port, r.Port.Netdev, h, len(rises), rate.Frames)
}

// journalEntry is the part of "rocecap qps --json" that the journal adds.
type journalEntry struct {
	DEVX    bool
	RQPN    uint32
	PeerGID string `json:"peer_gid"`
}

// journalled runs a job beside a daemon. It returns the job's QPs, and the modules that the journal follows.
func (r *rig) journalled(ctx context.Context, command ...string) (qps []journalEntry, modules []string, err error) {
	d, err := r.startDaemon(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = d.stop() }()
	job, err := r.start(ctx, command...)
	if err == nil {
		err = job.wait()
	}
	if err != nil {
		return nil, nil, err
	}
	time.Sleep(2 * time.Second) // for the journal to hear of its end
	ask := func(answer any, args ...string) error {
		out, err := exec.CommandContext(ctx, r.rocecap, append(args, "--json", "--socket", d.socket)...).Output()
		if err != nil {
			return fmt.Errorf("rocecap %s: %w", args[0], err)
		}
		return json.Unmarshal(out, answer)
	}
	var status struct{ Journal struct{ Modules []string } }
	err = errors.Join(ask(&qps, "qps", "--since", "1m", "--pid", strconv.Itoa(job.Cmd.Process.Pid)), ask(&status, "status"))
	return qps, status.Journal.Modules, err
}

func (r *rig) journal(ctx context.Context) (finding, error) {
	command, err := r.rpingCommand(r.Port, trips)
	if err != nil {
		return finding{}, err
	}
	qps, modules, err := r.journalled(ctx, command...)
	if err != nil {
		return finding{}, err
	}
	followed := slices.Contains(modules, "ib_core") && (!r.isMlx5() || slices.Contains(modules, "mlx5_core"))
	return found(followed && len(qps) == 1 && !qps[0].DEVX && qps[0].PeerGID != "", "it follows %v, and rping had the QPs %+v", modules, qps)
}

func (r *rig) devx(ctx context.Context) (finding, error) {
	if !r.isMlx5() {
		return finding{}, errors.New("needs mlx5")
	}
	if _, err := exec.LookPath("ucx_perftest"); err != nil {
		return finding{}, errors.New("needs ucx_perftest, which is not installed")
	}
	// It connects an endpoint to itself, so nothing leaves the port.
	qps, _, err := r.journalled(ctx, "env", "UCX_TLS=rc_x", "UCX_IB_MLX5_DEVX=y", "UCX_NET_DEVICES="+r.Port.String(),
		"ucx_perftest", "-l", "-t", "ucp_put_lat", "-n", strconv.Itoa(trips))
	if err != nil {
		return finding{}, err
	}
	connected := func(q journalEntry) bool { return q.DEVX && q.RQPN != 0 && (q.PeerGID != "" || r.Port.InfiniBand) }
	return found(slices.ContainsFunc(qps, connected), "ucx_perftest had the QPs %+v", qps)
}

// ibdump captures twice, since a sniffer that the first run left attached would spoil the second.
func (r *rig) ibdump(ctx context.Context) (finding, error) {
	if !r.isMlx5() || !r.Port.InfiniBand {
		return finding{}, errors.New("needs an InfiniBand port on mlx5")
	}
	var seen []string
	holds := true
	for run := range 2 {
		c, err := r.startCapture(ctx, "ibdump", "-s", "headers")
		if err != nil && run == 0 {
			return finding{}, err
		} else if err != nil {
			return found(false, "the second run: %v", err)
		}
		await(ctx, 15*time.Second, c.Exited)
		h, err := c.finish(r.Port)
		if err != nil {
			return found(false, "run %d: %v", run+1, err)
		}
		if run == 0 && h.fromLID+h.toLID == 0 {
			return finding{}, errors.New("no frame came: run a job on the port meanwhile")
		}
		holds, seen = holds && h.fromLID > 0 && h.toLID > 0, append(seen, fmt.Sprintf("%d frames out and %d in", h.fromLID, h.toLID))
	}
	return found(holds, "%s", strings.Join(seen, ", then "))
}
