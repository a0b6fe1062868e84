package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon"
	"github.com/rocecap/rocecap/internal/daemon/service"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
)

// tightGCPercent keeps the heap close to what is live. Frames make no garbage, so collections are rare all the same.
const tightGCPercent = 40

func runCommand() *cobra.Command {
	var path, format string
	var level slog.Level
	cmd := &cobra.Command{
		Use:   "run [-c FILE]",
		Short: "Run the policies of a configuration file until stopped",
		Long: `Run the policies of a configuration file: record, keep the recent past in memory,
and write an incident when a trigger fires. SIGHUP reloads the file.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var newHandler func(io.Writer) slog.Handler
			switch options := (&slog.HandlerOptions{Level: level}); format {
			case "text":
				newHandler = func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, options) }
			case "json":
				newHandler = func(w io.Writer) slog.Handler { return slog.NewJSONHandler(text.EscapeJSON(w), options) }
			default:
				return usageError{fmt.Errorf("%q is not a log format: use text or json", format)}
			}
			if runtime.GOOS != "linux" {
				return errors.New("the daemon captures live, which needs Linux: run it there")
			}
			log := daemon.NewLog(cmd.ErrOrStderr(), newHandler)
			cmd.SetErr(log.Queue) // The last error follows the log, and the exit flushes both.
			if err := service.DropCapabilities(runsIBDump(path)); err != nil {
				log.Warn("running with more capabilities than needed", "error", err)
			}
			debug.SetGCPercent(tightGCPercent)
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			return daemon.Run(untilSignal(cmd, syscall.SIGTERM), path, reload, log)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&path, "config", "c", config.DefaultFile, "the configuration `FILE`: YAML, TOML or JSON")
	flags.StringVar(&format, "log-format", "text", "the log's `FORMAT`: text or json")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "the least `LEVEL` to log: debug, info, warn or error")
	flags.Lookup("log-level").DefValue = "info" // slog writes it in capitals.
	return cmd
}

// runsIBDump looks ahead at the configuration. Its mistakes are for the daemon to report, and a pipe can be read only once.
func runsIBDump(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	c, err := config.Load(path)
	return err == nil && slices.ContainsFunc(c.Policies, func(p config.Policy) bool { return p.Source == string(source.IBDump) })
}
