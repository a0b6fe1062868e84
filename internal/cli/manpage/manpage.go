// Package manpage turns the commands' help into man pages.
package manpage

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// WriteAll writes a page of section 1 into dir for cmd, and for each visible command under it.
func WriteAll(dir string, cmd *cobra.Command, date time.Time) error {
	var page bytes.Buffer
	header := doc.GenManHeader{Title: strings.ToUpper(pageName(cmd)), Date: new(date.UTC()), Source: "rocecap", Manual: "rocecap manual"}
	if err := doc.GenMan(asMarkdown(cmd), &header, &page); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, pageName(cmd)+".1"), adjustRoff(page.Bytes()), 0o644); err != nil {
		return err
	}
	for _, child := range visibleChildren(cmd) {
		if err := WriteAll(dir, child, date); err != nil {
			return err
		}
	}
	return nil
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func visibleChildren(cmd *cobra.Command) (children []*cobra.Command) {
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			children = append(children, child)
		}
	}
	return children
}

var hyphen = regexp.MustCompile(`\\?-`)

// adjustRoff keeps flags searchable and fit to paste, since groff may print a bare - as a Unicode hyphen. It also
// turns off hyphenation and justification, which look bad with long flags.
func adjustRoff(roff []byte) []byte {
	roff = hyphen.ReplaceAllLiteral(roff, []byte(`\-`))
	return bytes.Replace(roff, []byte("\n.SH NAME"), []byte("\n.nr HY 0\n.nh\n.ds AD l\n.ad l\n.SH NAME"), 1)
}
