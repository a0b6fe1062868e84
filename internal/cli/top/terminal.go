package top

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/rocecap/rocecap/internal/cli/top/monitor"
)

// framesPerSecond is enough for keys, and spares the host most of the default's wake-ups.
const framesPerSecond = 20

// show runs the screen, and closes the monitor.
func (j Job) show(ctx context.Context, m *monitor.Monitor) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	var (
		work    sync.WaitGroup
		program *tea.Program
		// results are the outcomes of the snapshots. Only one snapshot is made at a time.
		results []string
	)
	view := newScreen(m.Outline(), j.Order)
	view.color = os.Getenv("NO_COLOR") == ""
	view.save = func() {
		work.Go(func() {
			lines := snapshot(running, j.Daemon, m)
			results = append(results, lines...)
			program.Send(saved(lines))
		})
	}
	view.diagnoses.start = func(connections []monitor.Connection) {
		work.Go(func() {
			start := time.Now()
			results := m.Diagnose(connections)
			program.Send(diagnosed{results, time.Since(start)})
		})
	}
	program = tea.NewProgram(view, tea.WithOutput(j.Output), tea.WithoutSignalHandler(), tea.WithFPS(framesPerSecond))
	work.Go(func() {
		program.Send(m.Open())
		_ = m.Run(running, func(s *monitor.Sample) error { program.Send(s); return nil }) // Run fails only if the callback does.
		program.Quit()
	})
	_, err := program.Run()
	if ctx.Err() != nil {
		err = nil // After a hang-up there is no terminal to restore.
	} else if err != nil {
		err = fmt.Errorf("cannot use the terminal (%w): use --once or --json", err)
	}
	stop()
	work.Wait()
	err = cmp.Or(err, m.Close())
	// Print the snapshots' paths again, since the screen that showed them is gone.
	for _, line := range results {
		j.Console.Line(line)
	}
	return err
}
