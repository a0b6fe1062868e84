// Package annotate puts a report's findings into its capture, for Wireshark to show.
package annotate

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
)

// prefix is what a display filter finds the comments by.
const prefix = "rocecap finding: "

// Save reads the input again, and writes it to a pcapng file with each finding as a comment on its frames.
// The file's own comments have the verdict and all findings, since some have no frame here.
func Save(path string, r *analyze.Report) error {
	notes := excerpt.Annotations{Prefix: prefix, File: []string{"verdict: " + r.Verdict}, Frames: map[uint64][]string{}}
	for i := range r.Findings {
		f := &r.Findings[i]
		comment := fmt.Sprintf("%s [%s] %s %s", f.Severity, f.Kind, f.Summary, f.Advice)
		if f.Cause != "" {
			comment = fmt.Sprintf("%s [%s] [cause: %s] %s %s", f.Severity, f.Kind, f.Cause, f.Summary, f.Advice)
		}
		if notes.File = append(notes.File, comment); f.Side != "" { // Its frames are the other end's.
			continue
		}
		for _, frame := range f.Frames {
			notes.Frames[frame] = append(notes.Frames[frame], comment)
		}
	}
	reader, err := r.Input.Open()
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }() // It is only read from.
	if err := notes.Annotate(reader, func(h capfile.Header) (*capfile.Writer, error) { return capfile.Create(path, capfile.Pcapng, h) }); err != nil {
		return fmt.Errorf("the annotated copy is not whole: %w", err)
	}
	return nil
}
