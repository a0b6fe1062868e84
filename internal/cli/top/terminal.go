package top

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"

	tea "charm.land/bubbletea/v2"

	"github.com/rocecap/rocecap/internal/monitor"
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
		// told is what became of the snapshots, of which one is made at a time.
		told []string
	)
	view := newScreen(m.First(), j.Order)
	view.color = os.Getenv("NO_COLOR") == ""
	view.save = func() {
		work.Go(func() {
			lines := snapshot(running, j.Daemon, m)
			told = append(told, lines...)
			program.Send(saved(lines))
		})
	}
	program = tea.NewProgram(view, tea.WithOutput(j.Output), tea.WithoutSignalHandler(), tea.WithFPS(framesPerSecond))
	work.Go(func() {
		_ = m.Run(running, func(s *monitor.Sample) error { program.Send(s); return nil }) // Only this function could fail it.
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
	// The screen has gone, and the paths with it.
	for _, line := range told {
		j.Console.Line(line)
	}
	return err
}
