package capture

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rocecap/rocecap/internal/sink"
)

// checkStatsPath finds out before a long capture that its counts could not be saved.
func (j Job) checkStatsPath() error {
	if j.StatsPath == "" || j.StatsPath == Stdout {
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

func (j Job) writeStats(totals sink.Totals) error {
	if j.StatsPath == "" {
		return nil
	}
	text, err := json.Marshal(totals)
	if err != nil {
		return err
	}
	text = append(text, '\n')
	if j.StatsPath == Stdout {
		_, err = j.Output.Write(text)
	} else {
		err = os.WriteFile(j.StatsPath, text, 0o600)
	}
	if err != nil {
		return statsError(err)
	}
	return nil
}

func statsError(err error) error {
	return fmt.Errorf("cannot save the counts (%w): give --stats-json a file in a folder that can be written", err)
}
