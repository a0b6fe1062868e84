package report

import (
	"bytes"
	"fmt"
	"os"

	"github.com/rocecap/rocecap/internal/diagnosis"
)

// Save writes the page to a file that is private, as the capture is.
func Save(path string, r *diagnosis.Report) error {
	var page bytes.Buffer
	if err := Write(&page, r); err != nil {
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o600); err != nil {
		return fmt.Errorf("cannot save the report (%w): choose a folder that can be written and has room", err)
	}
	return nil
}
