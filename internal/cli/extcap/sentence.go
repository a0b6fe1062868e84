// Package extcap lets Wireshark capture through rocecap. It answers the calls of
// Wireshark's extcap protocol, and links the program into Wireshark's folder.
package extcap

import (
	"io"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/plaintext"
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

// answer is lines such as "dlt {number=1}{name=EN10MB}".
type answer struct{ strings.Builder }

type field struct{ key, value string }

// add leaves out the empty fields.
func (a *answer) add(kind string, fields ...field) {
	a.WriteString(kind + " ")
	for _, f := range fields {
		if f.value != "" {
			a.WriteString("{" + f.key + "=" + delimiters.Replace(plaintext.Line(f.value)) + "}")
		}
	}
	a.WriteString("\n")
}

func (a *answer) send(out io.Writer) error {
	_, err := io.WriteString(out, a.String())
	return err
}
