package install

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

var (
	listedCommand = regexp.MustCompile(`(?m)^  ([a-z-]+) +[A-Z]`)
	// The pages word these two in their own way.
	quotedDefault = regexp.MustCompile(`\(default "(.*)"\)`)
	optionalValue = regexp.MustCompile(` ([A-Z]+)\[=\S+\]`)
)

// testManual walks the help, and wants each line of it in the command's page as man shows it.
func testManual(t *testing.T, c clone) {
	testenv.Program(t, "man")
	h := withDeb(t, c)
	flowed := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	pages := 0
	for commands := []string{"rocecap"}; len(commands) > 0; commands = commands[1:] {
		command := commands[0]
		name := strings.ReplaceAll(command, " ", "-")
		pages++
		h.prints(t, "MANWIDTH=80 man --warnings=w "+name+" 2>&1 >page", "")
		page := flowed(h.run(t, "cat page"))
		contains(t, name, page, "Mar 2026")

		description, usage, _ := strings.Cut(h.run(t, command+" --help"), "\nUsage:\n")
		lines := strings.Split(description, "\n")
		for i, block := range strings.Split(usage, "\n\n") {
			title, body, _ := strings.Cut(block, "\n")
			switch {
			case i == 0:
				lines = append(lines, title)
			case title == "Examples:" || strings.HasSuffix(title, "Flags:"):
				body = optionalValue.ReplaceAllString(quotedDefault.ReplaceAllString(body, "(default $1)"), "[=$1]")
				lines = append(lines, strings.Split(body, "\n")...)
			default:
				for _, child := range listedCommand.FindAllStringSubmatch(body, -1) {
					if child[1] != "help" {
						commands = append(commands, command+" "+child[1])
					}
				}
			}
		}
		for _, line := range lines {
			if line = strings.TrimSuffix(flowed(strings.TrimLeft(line, "#")), " [command]"); !strings.Contains(page, line) {
				t.Errorf("man %s lacks %q:\n%s", name, line, page)
			}
		}
	}
	h.prints(t, "ls /usr/share/man/man1/rocecap* | wc -l", strconv.Itoa(pages))
}
