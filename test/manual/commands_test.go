package manual

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// invocation matches rocecap where it is the program, and not the name of a unit, a namespace or a container.
var invocation = regexp.MustCompile(`(?:^|[$|&;] |[(=]|bin/|sudo (?:-n )?|-- |exec rocecap )rocecap((?: +[^\s|;()#]+)+)`)

// commandLines returns the arguments of each rocecap in the page's code blocks and code spans.
func (p page) commandLines() (lines [][]string) {
	code := slices.Clone(p.code)
	for _, span := range codeSpan.FindAllStringSubmatch(p.prose, -1) {
		code = append(code, span[1])
	}
	for _, text := range code {
		for _, match := range invocation.FindAllStringSubmatch(text, -1) {
			lines = append(lines, strings.Fields(match[1]))
		}
	}
	return lines
}

// helps remembers each command's --help.
type helps map[string]string

func (h helps) of(t *testing.T, command []string) string {
	t.Helper()
	name := strings.Join(command, " ")
	if h[name] == "" {
		out, err := exec.Command(testenv.Binary(t), slices.Concat(command, []string{"--help"})...).Output()
		if err != nil {
			t.Fatalf("rocecap %s --help: %v", name, err)
		}
		_, h[name], _ = strings.Cut(string(out), "\nUsage:\n")
	}
	return h[name]
}

func lists(help, flag string) bool {
	return regexp.MustCompile(`(?m)^ +(-\w, )?` + regexp.QuoteMeta(flag) + `[, ]`).MatchString(help)
}

// unknown returns the words that should be a command or a flag, and that the help does not list.
func (h helps) unknown(t *testing.T, words []string) (unknown []string) {
	t.Helper()
	// A line in tcpdump's style joins its flags, and some are not in the help. So the program parses it, and runs nothing.
	if len(words) > 0 && strings.HasPrefix(words[0], "-") && !lists(h.of(t, nil), words[0]) {
		if exec.Command(testenv.Binary(t), slices.Concat([]string{"capture", "--help"}, words)...).Run() != nil {
			return words
		}
		return nil
	}
	var command []string
	for _, word := range words {
		word, _, _ = strings.Cut(strings.Trim(word, "[]{}"), "=")
		help := h.of(t, command)
		switch {
		case len(word) > 1 && word[0] == '-':
			if !lists(help, word) {
				unknown = append(unknown, word)
			}
		case !strings.Contains(help, " [command]\n"): // an argument
		case regexp.MustCompile(`(?m)^  ` + regexp.QuoteMeta(word) + ` +[A-Z]`).MatchString(help):
			command = append(command, word)
		default:
			return append(unknown, word)
		}
	}
	return unknown
}

func TestCommandsAndFlagsExist(t *testing.T) {
	help, checked := helps{}, 0
	for path, p := range pages(t, testenv.RepoDir(t)) {
		for _, words := range p.commandLines() {
			checked++
			if unknown := help.unknown(t, words); unknown != nil {
				t.Errorf("%s: rocecap %s: there is no %q", path, strings.Join(words, " "), unknown)
			}
		}
	}
	if checked < 50 {
		t.Errorf("found only %d commands: has the pages' layout changed?", checked)
	}
}

func TestUnknownCommandsAndFlagsAreNoticed(t *testing.T) {
	p := parse("    sudo rocecap capture -w - --js | jq --raw\n```sh\nkubectl -n rocecap exec POD -- rocecap fleet host\n```\n" +
		"`rocecap qps [-Z] [--json]` or `rocecap stats`, `rocecap -nr f` or `rocecap -nX`")
	var got []string
	for _, words := range p.commandLines() {
		got = append(got, helps{}.unknown(t, words)...)
	}
	if want := []string{"--js", "host", "-Z", "stats", "-nX"}; !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}
