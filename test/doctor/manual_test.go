package doctor

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// messages returns the string literals of the product.
func messages(t *testing.T) string {
	var all strings.Builder
	err := filepath.WalkDir(testenv.RepoDir(t), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		code, err := os.ReadFile(path)
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(path, -1, len(code)), code, nil, 0)
		for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
			if kind == token.STRING {
				text, _ := strconv.Unquote(literal)
				all.WriteString(text + "\n")
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all.String()
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.RepoDir(t), "docs", "troubleshooting.md"))
	if err != nil {
		t.Fatal(err)
	}
	product, checked := messages(t), 0
	for _, cell := range regexp.MustCompile("(?m)^\\| (`[^|]*) \\|").FindAllStringSubmatch(string(page), -1) {
		for _, quote := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cell[1], -1) {
			for phrase := range strings.SplitSeq(quote[1], "…") {
				if checked++; !strings.Contains(product, strings.TrimSpace(phrase)) {
					t.Errorf("no message says %q", phrase)
				}
			}
		}
	}
	if checked < 50 {
		t.Errorf("found only %d phrases: has the page's layout changed?", checked)
	}
}
