package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// page is a Markdown file, with its code blocks taken out of the prose.
type page struct {
	prose string
	code  []string // the blocks' lines, without a console block's output
}

var codeSpan = regexp.MustCompile("`([^`]+)`")

func parse(text string) page {
	var p page
	var prose []string
	fence := ""
	for line := range strings.SplitSeq(text, "\n") {
		switch {
		case strings.HasPrefix(line, "```") && fence == "":
			fence = line
		case strings.HasPrefix(line, "```"):
			fence = ""
		case fence == "```console" && !strings.HasPrefix(line, "$ "):
		case fence != "" || strings.HasPrefix(line, "    "):
			p.code = append(p.code, strings.TrimSpace(line))
		default:
			prose = append(prose, line)
		}
	}
	p.prose = strings.Join(prose, "\n")
	return p
}

// pages reads the manual under root, by path.
func pages(t *testing.T, root string) map[string]page {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no pages in %s: %v", root, err)
	}
	all := map[string]page{}
	for _, path := range append(paths, filepath.Join(root, "README.md")) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all[path] = parse(string(text))
	}
	return all
}
