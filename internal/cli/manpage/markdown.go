package manpage

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// asMarkdown returns a copy of cmd for cobra/doc. That package reads help as Markdown, which runs tables together, and
// shows a flag's default in place of its placeholder. So the copy has no flags, and its description holds all the
// sections.
func asMarkdown(cmd *cobra.Command) *cobra.Command {
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	use := cmd.Name() + escape(strings.TrimPrefix(cmd.UseLine(), cmd.CommandPath()))
	if cmd.HasAvailableSubCommands() {
		use += " COMMAND"
	}
	page := &cobra.Command{
		Use: use, Short: escape(cmd.Short), DisableFlagsInUseLine: true,
		Long: prose(cmp.Or(cmd.Long, cmd.Short+".")) +
			section("ALIASES", escape(strings.Join(cmd.Aliases, ", "))) +
			section("COMMANDS", commands(cmd)) +
			section("OPTIONS", options(cmd.LocalFlags())+options(cmd.InheritedFlags())) +
			section("EXAMPLES", prose(cmd.Example)) +
			section("EXIT STATUS", "0 when done, 1 on failure, and 2 for a mistake in the command line or the configuration.") +
			section("FILES", files(cmd)),
		DisableAutoGenTag: true,
	}
	page.Flags().Bool("help", false, "")
	page.Flags().Lookup("help").Hidden = true
	for child, above := page, cmd.Parent(); above != nil; child, above = child.Parent(), above.Parent() {
		(&cobra.Command{Use: above.Name()}).AddCommand(child)
	}
	return page
}

func section(title, body string) string {
	if body == "" {
		return ""
	}
	return "\n\n# " + title + "\n" + body
}

func item(term, meaning string) string { return term + "\n: " + escape(meaning) + "\n\n" }

func commands(cmd *cobra.Command) string {
	var list strings.Builder
	for _, child := range visibleChildren(cmd) {
		list.WriteString(item("**"+escape(pageName(child))+"**(1)", child.Short))
	}
	return list.String()
}

func options(flags *pflag.FlagSet) string {
	var list strings.Builder
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		term := "**--" + flag.Name + "**"
		if flag.Shorthand != "" {
			term = "**-" + flag.Shorthand + "**, " + term
		}
		placeholder, usage := pflag.UnquoteUsage(flag)
		switch {
		case placeholder == "":
		case flag.NoOptDefVal != "":
			term += `\[=*` + escape(placeholder) + `*\]`
		default:
			term += " *" + escape(placeholder) + "*"
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
			usage += fmt.Sprintf(" (default %s)", flag.DefValue)
		}
		list.WriteString(item(term, usage))
	})
	return list.String()
}

func files(cmd *cobra.Command) string {
	if cmd.HasParent() {
		return ""
	}
	return item("*/etc/rocecap/config.yaml*", "The daemon's configuration.") +
		item("*/var/lib/rocecap*", "Its captures and incidents.") +
		item("*/run/rocecap/control.sock*", "Its control socket.") +
		item("*/usr/share/doc/rocecap*", "The whole manual, and example configurations. After make install, look under /usr/local.")
}

// prose turns help into Markdown in which sentences are refilled and indented lines stay as they are.
func prose(help string) string {
	var text strings.Builder
	verbatim := false
	for line := range strings.Lines(help) {
		line = strings.TrimRight(line, "\n")
		if indented := strings.HasPrefix(line, " ") || strings.HasPrefix(line, "\t"); indented != verbatim {
			text.WriteString("\n```\n")
			verbatim = indented
		}
		if !verbatim {
			line = escape(strings.TrimLeft(line, "# ")) // cobra's own help has Markdown headings
		}
		text.WriteString(line + "\n")
	}
	if verbatim {
		text.WriteString("```\n")
	}
	return text.String()
}

var markup = regexp.MustCompile("[-\\\\`*_{}\\[\\]()#+.!:|&<>~]")

func escape(text string) string { return markup.ReplaceAllString(text, `\$0`) }
