package joblog

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/rocecap/rocecap/filter"
)

// A form is one kind of line that a program prints.
type form struct {
	program string
	role    role
	// marker is text that every such line has. Lines without any form's marker never meet a regular expression.
	marker string
	// pattern must match, and each of the extras may. The names of their groups are the cases of Clue.set.
	pattern *expression
	extras  []*expression
	// status stands for the error if the line has no words for it.
	status    string
	secondary bool
	// subject keeps apart the parts of a program. A group of that name does so too.
	subject string
	// opens is set if details and additions may follow.
	opens bool
	// quoted is set if the line, when it has no pid, may repeat an earlier error.
	quoted bool
	// early is set if the error goes to stderr and its setup to stdout, which a pipe or a file gets only at the exit.
	early bool
	// kernel is set for the kernel's errors.
	kernel bool
	// learn replaces the usual way in which a line of the role setup adds to what is known of its process.
	learn func(p *process, said *Clue)
}

type role uint8

const (
	failure  role = iota // reports an error
	detail               // says more of the process's last error, or is an error of its own if there is none
	addition             // is a detail that means nothing alone
	setup                // tells of a connection that may fail later
)

// An expression is compiled at its first use, so that other commands do not pay for it when they start.
type expression struct{ compiled func() *regexp.Regexp }

func pattern(source string) *expression {
	return &expression{sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(source) })}
}

func patterns(sources ...string) (all []*expression) {
	for _, source := range sources {
		all = append(all, pattern(source))
	}
	return all
}

// match returns the whole match and its groups, or nil.
func (e *expression) match(s string) []string { return e.compiled().FindStringSubmatch(s) }

// groups calls visit for each named group that matched some text, and returns the whole match's place, or nil.
func (e *expression) groups(s string, visit func(name, value string)) []int {
	at := e.compiled().FindStringSubmatchIndex(s)
	if at == nil {
		return nil
	}
	for i, name := range e.compiled().SubexpNames() {
		if name != "" && at[2*i] < at[2*i+1] {
			visit(name, s[at[2*i]:at[2*i+1]])
		}
	}
	return at[:2]
}

// forms are tried in this order, and the first that matches a line reads it.
var forms = slices.Concat(ncclForms, ucxForms, openMPIForms, spdkForms, kernelForms, mlx5Forms, perftestForms, otherForms())

// byStart lists the forms by a hash of their markers' first three bytes.
var byStart = sync.OnceValue(func() *[1 << 12][]int {
	var table [1 << 12][]int
	for i, f := range forms {
		hash := hashStart(uint32(f.marker[0])<<16 | uint32(f.marker[1])<<8 | uint32(f.marker[2]))
		table[hash] = append(table[hash], i)
	}
	return &table
})

func hashStart(last uint32) uint32 { return last << 8 * 0x9e3779b1 >> 20 }

// findForms appends the indexes of the forms whose markers are in the line, in order. It also returns where the first marker is, or -1.
func findForms(line []byte, found []int) (_ []int, first int) {
	table, last := byStart(), uint32(0)
	first = -1
	for i, b := range line {
		last = last<<8 | uint32(b)
		for _, index := range table[hashStart(last)] {
			marker, rest := forms[index].marker, line[max(i-2, 0):]
			if len(rest) >= len(marker) && string(rest[:len(marker)]) == marker && !slices.Contains(found, index) {
				if found = append(found, index); first < 0 {
					first = max(i-2, 0)
				}
			}
		}
	}
	slices.Sort(found)
	return found, first
}

// read returns what a line of this form says, its subject, and where the form starts in it.
func (f *form) read(line string) (said Clue, subject string, start int, ok bool) {
	said, subject = Clue{Program: f.program, Secondary: f.secondary}, cmp.Or(f.subject, f.program)
	said.setStatus(f.status)
	set := func(name, value string) {
		if name == "subject" {
			subject = value
		} else {
			said.set(name, strings.Clone(value))
		}
	}
	at := f.pattern.groups(line, set)
	if at == nil {
		return Clue{}, "", 0, false
	}
	for _, extra := range f.extras {
		extra.groups(line[at[0]:min(at[0]+maxMessage, len(line))], set)
	}
	if f.program == "" {
		said.addValues(line[max(at[0]-maxText, 0):min(at[1]+maxText, len(line))])
	}
	return said, subject, at[0], true
}

// set takes the value of a named group. The name of an end's field starts with l for the local end, or r for the remote.
// A suffix tells the base of a value that does not show it.
func (c *Clue) set(name, value string) {
	switch field, base, _ := strings.Cut(name, "_"); base {
	case "hex":
		name, value = field, "0x"+strings.ReplaceAll(value, " ", "")
	case "decimal":
		name, value = field, "0"+value // No GID in hex has a byte of three digits.
		value = value[max(strings.IndexByte(value, ':')-3, 0):]
	}
	switch name {
	case "status":
		c.setStatus(value)
	case "code":
		c.setCode(decimal(value))
	case "syndrome":
		syndrome, _ := filter.ParseNumber(value, 0xff)
		c.setCode(syndromes[syndrome])
	case "host":
		c.Host = value
	case "pid":
		c.PID = decimal(value)
	case "device":
		c.Device = value
	case "port":
		c.Port = decimal(value)
	default:
		end := &c.Local
		if name[0] == 'r' {
			end = &c.Remote
		}
		end.set(name[1:], value)
	}
}

func (e *End) set(name, value string) {
	switch name {
	case "gid":
		e.Address = address(value)
	case "socket":
		// NCCL asks for the peer's name in some messages.
		if e.Socket = address(value); !e.Socket.IsValid() && !strings.Contains(value, ":") {
			e.Host = value
		}
	case "host":
		e.Host = value
	case "qpn":
		e.QPN, _ = filter.ParseNumber(value, 1<<24-1)
	case "lid":
		// UCX prints RoCE's UDP source port as a LID. It is never that of one InfiniBand port.
		lid, _ := filter.ParseNumber(value, 0xbfff)
		e.LID = uint16(lid)
	case "service":
		service, _ := filter.ParseNumber(value, 0xffff)
		e.Service = uint16(service)
	}
}

// address is zero for what is none, and for the zeros that programs print where they have none.
func address(word string) netip.Addr {
	addr, err := netip.ParseAddr(word) // This is many times as fast, for a log with a million errors.
	if addr = addr.Unmap().WithZone(""); err != nil {
		addr, _ = filter.ParseGID(word)
	}
	if addr.IsUnspecified() {
		return netip.Addr{}
	}
	return addr
}

// Parts that patterns share.
const (
	gid      = `[[:xdigit:]:.]{2,70}`
	hex      = `0x[[:xdigit:]]{1,8}`
	device   = `(?P<device>[A-Za-z][\w.-]{0,62}\w)`
	hostName = `[A-Za-z0-9][\w.-]{0,252}`
)
