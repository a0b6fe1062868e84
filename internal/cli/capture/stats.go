package capture

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/rocecap/rocecap/internal/capfile/fileset"
	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/text"
)

// checkStatsPath finds out before a long capture that its counts could not be saved.
func (j Job) checkStatsPath() error {
	if j.StatsPath == "" || j.StatsPath == pipe.Stdout {
		return nil
	}
	if info, err := os.Stat(j.StatsPath); err == nil && info.IsDir() {
		return statsError(fmt.Errorf("%q is a folder", j.StatsPath))
	} else if err == nil {
		return nil
	}
	trial, err := os.OpenFile(filepath.Clean(j.StatsPath), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return statsError(err)
	}
	_ = trial.Close()
	return os.Remove(j.StatsPath)
}

func (j Job) writeStats(totals output.Totals, kept *fileset.Kept) error {
	if j.StatsPath == "" {
		return nil
	}
	line, err := text.MarshalJSON(struct {
		output.Totals
		*fileset.Kept
	}{totals, kept})
	if err != nil {
		return err
	}
	line = append(line, '\n')
	if j.StatsPath == pipe.Stdout {
		_, err = j.Output.Write(line)
	} else {
		err = os.WriteFile(j.StatsPath, line, 0o600)
	}
	if err != nil {
		return statsError(err)
	}
	return nil
}

func statsError(err error) error {
	return fmt.Errorf("cannot save the counts (%w): give --stats-json a file in a folder that can be written", err)
}
