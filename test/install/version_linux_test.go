package install

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// describedTree is a folder with just enough for packaging/describe, and no .git yet.
func describedTree(t *testing.T, dir string) shell {
	t.Helper()
	testenv.Program(t, "git")
	in(testenv.RepoDir(t)).run(t, "cp -R packaging go.mod "+dir)
	// This tree may itself have come from git archive.
	in(dir).run(t, `grep -q Format packaging/archived || echo '$Format:%H %ct %(describe:tags=true)$' >packaging/archived`)
	return in(dir)
}

func commitOn(day int) string {
	return fmt.Sprintf("git add --all; GIT_COMMITTER_DATE=2026-03-%02dT05:06:07Z git commit -q --allow-empty -m change", day)
}

func TestVersionsSortAsHistoryDoes(t *testing.T) {
	testenv.Program(t, "dpkg")
	testenv.Program(t, "rpm")
	t.Parallel()
	tree := describedTree(t, t.TempDir())
	earlier := "0~"
	for _, step := range []struct{ change, want string }{
		{"true", `0\.0\.0`},
		{"git init -q; " + commitOn(1), `0\.0\.0\+git20260301050607\.[0-9a-f]{7}`},
		{"touch new", `0\.0\.0\+git20260301050607\.[0-9a-f]{7}\.modified`},
		{commitOn(2) + "; git tag nightly", `0\.0\.0\+git20260302050607\.[0-9a-f]{7}`},
		{"git tag v0.9.0-rc.1", `0\.9\.0~rc\.1`},
		{commitOn(3), `0\.9\.0~rc\.1\+git20260303050607\.[0-9a-f]{7}`},
		{"git tag v0.9.0-rc.2", `0\.9\.0~rc\.2`},
		{commitOn(4) + "; git tag -a -m release v0.9.0", `0\.9\.0`},
		{"echo >new", `0\.9\.0\+git20260304050607\.[0-9a-f]{7}\.modified`},
		{commitOn(5), `0\.9\.0\+git20260305050607\.[0-9a-f]{7}`},
		{"git tag v0.10.0", `0\.10\.0`},
	} {
		tree.run(t, step.change)
		got := tree.run(t, "sh packaging/describe package-version")
		if !regexp.MustCompile("^" + step.want + "$").MatchString(got) {
			t.Errorf("after %s the version is %s, want %s", step.change, got, step.want)
		}
		tree.prints(t, fmt.Sprintf("dpkg --validate-version %[2]s-1; dpkg --compare-versions %[1]s-1 lt %[2]s-1; "+
			`rpm --eval '%%{lua: print(rpm.vercmp("%[1]s", "%[2]s"))}'`, earlier, got), "-1")
		earlier = got
	}
}

func TestVersionWithoutGit(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	tree := describedTree(t, dir)
	tree.run(t, "git init -q; "+commitOn(1)+"; git tag v1.0.0; "+commitOn(2))
	want := tree.run(t, "sh packaging/describe ldflags; sh packaging/describe date")
	contains(t, "the description", want, "Version=v1.0.0+git20260302", "Modified=false")

	// Both lie inside a repository that is not theirs.
	tree.run(t, "mkdir archive copy; git archive HEAD | tar -x -C archive; cp -R packaging go.mod copy; git tag v2.0.0")
	in(dir+"/archive").prints(t, "sh packaging/describe ldflags; sh packaging/describe date", want)
	copied := in(dir + "/copy")
	copied.prints(t, "sh packaging/describe version", "v0.0.0")
	copied.prints(t, "VERSION=3.1.0-rc.1+site.2 sh packaging/describe package-version", "3.1.0~rc.1+site.2")
	copied.prints(t, "SOURCE_DATE_EPOCH=86400 sh packaging/describe date", "86400")
	for _, bad := range []string{"latest", "1.2", "1.2.3 4", "1.2.3-a-b", "1.2.3\n1.2.4"} {
		copied.refuses(t, "VERSION='"+bad+"' sh packaging/describe version", "VERSION must look like")
	}
}
