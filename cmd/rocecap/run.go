package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon"
	"github.com/rocecap/rocecap/internal/service"
)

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
			var handler slog.Handler
			switch options := (&slog.HandlerOptions{Level: level}); format {
			case "text":
				handler = slog.NewTextHandler(cmd.ErrOrStderr(), options)
			case "json":
				handler = slog.NewJSONHandler(cmd.ErrOrStderr(), options)
			default:
				return usageError{fmt.Errorf("%q is not a log format: use text or json", format)}
			}
			if runtime.GOOS != "linux" {
				return errors.New("the daemon captures live, which needs Linux: run it there")
			}
			log := slog.New(handler)
			if err := service.DropCapabilities(); err != nil {
				log.Warn("running with more capabilities than needed", "error", err)
			}
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			ctx, stop := untilSignal(cmd, syscall.SIGTERM)
			defer stop()
			err := daemon.Run(ctx, path, reload, log)
			if errors.As(err, &daemon.ConfigError{}) {
				return usageError{err}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&path, "config", "c", config.DefaultFile, "the configuration `FILE`: YAML, TOML or JSON")
	flags.StringVar(&format, "log-format", "text", "the log's `FORMAT`: text or json")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "the least `LEVEL` to log: debug, info, warn or error")
	return cmd
}
