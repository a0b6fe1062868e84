package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

var (
	link        = regexp.MustCompile(`\]\(([^)]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// hasAnchor names headings as GitHub does.
func (p page) hasAnchor(anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(p.prose, -1), func(match []string) bool {
		return anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
	})
}

func brokenLinks(all map[string]page, path string) (broken []string) {
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(all[path].prose, ""), -1) {
		if strings.Contains(match[1], "://") {
			continue
		}
		file, anchor, _ := strings.Cut(match[1], "#")
		target := path
		if file != "" {
			target = filepath.Join(filepath.Dir(path), file)
		}
		if _, err := os.Stat(target); err != nil || anchor != "" && !all[target].hasAnchor(anchor) {
			broken = append(broken, match[1])
		}
	}
	return broken
}

func checkLinks(t *testing.T, root string) {
	t.Helper()
	all := pages(t, root)
	for path := range all {
		if broken := brokenLinks(all, path); broken != nil {
			t.Errorf("%s links to %q", path, broken)
		}
	}
}

func TestLinksResolve(t *testing.T) { checkLinks(t, testenv.RepoDir(t)) }

func TestLinksResolveOnceInstalled(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("installing needs Linux")
	}
	staged := t.TempDir()
	stage := exec.Command("sh", "packaging/stage", testenv.Binary(t), staged)
	stage.Dir = testenv.RepoDir(t)
	if out, err := stage.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	checkLinks(t, filepath.Join(staged, "share", "doc", "rocecap"))
}

func TestBrokenLinksAreNoticed(t *testing.T) {
	root := testenv.RepoDir(t)
	all, readme := pages(t, root), filepath.Join(root, "README.md")
	all[readme] = parse("## tc, `xdp`\n```sh\n# remark\n```\n[a](#tc-xdp) [b](#remark) [c](docs/none.md) [d](docs/install.md#none) [e](docs)")
	if got, want := brokenLinks(all, readme), []string{"#remark", "docs/none.md", "docs/install.md#none"}; !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}
