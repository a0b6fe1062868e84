// Package extcap lets Wireshark capture through rocecap. It answers the calls of
// Wireshark's extcap protocol, and links the program into Wireshark's folder.
package extcap

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// The words of the command line, which the package needs to run the program again.
const (
	Command      = "extcap"
	ServeCommand = "serve"
)

// IsCall reports whether a command line is Wireshark's.
func IsCall(args []string) bool {
	return len(args) > 0 && strings.HasPrefix(args[0], "--") &&
		slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--extcap-") })
}

// The protocol has no escape for braces, and Wireshark's tooltips take markup.
var delimiters = strings.NewReplacer("{", `\x7b`, "}", `\x7d`, "<", `\x3c`, ">", `\x3e`)

type field struct{ key, value string }

// sentence returns a line such as "dlt {number=1}{name=EN10MB}", without the empty fields.
func sentence(kind string, fields ...field) string {
	line := kind + " "
	for _, f := range fields {
		if f.value != "" {
			line += "{" + f.key + "=" + delimiters.Replace(text.Line(f.value)) + "}"
		}
	}
	return line + "\n"
}
