package anonymize

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"regexp"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// names gives names their stand-ins, which show only whether two were equal.
type names struct {
	key   [32]byte
	given map[Pair]struct{}
	// standIns spares the hash for a name that thousands of QPs have.
	standIns map[[2]string]string
	// filtersByOwner is set if a filter tests pid or comm. Owners then need a stand-in for each.
	filtersByOwner bool
}

func newNames(key Key) *names {
	return &names{key: key.derive("name"), given: map[Pair]struct{}{}, standIns: map[[2]string]string{}}
}

func (n *names) hash(kind, name string) []byte {
	mac := hmac.New(sha256.New, n.key[:])
	mac.Write([]byte(kind + "\x00" + name))
	return mac.Sum(nil)
}

// tagLetters cannot spell a word or a number.
var tagLetters = base32.NewEncoding("bcdfghjkmnpqrstvwxzBCDFGHJKMNPQR")

// tag returns a stand-in such as process-kqDmcHx. That of a process fits the 15 bytes that a comm test compares.
func (n *names) tag(kind, name string) string {
	standIn, ok := n.standIns[[2]string{kind, name}]
	if !ok {
		standIn = kind + "-" + tagLetters.EncodeToString(n.hash(kind, name))[:7]
		n.standIns[[2]string{kind, name}] = standIn
	}
	return standIn
}

// name is tag for what the user may want to look up again.
func (n *names) name(kind, name string) string {
	if name == "" {
		return ""
	}
	standIn := n.tag(kind, name)
	n.given[Pair{kind, standIn, name}] = struct{}{}
	return standIn
}

func (n *names) device(name string) string { return n.name("device", name) }

var portNumber = regexp.MustCompile(`:\d{1,3}$`)

// port takes a netdev, or an RDMA port, which keeps its number.
func (n *names) port(name string) string {
	number := portNumber.FindString(name)
	return n.device(strings.TrimSuffix(name, number)) + number
}

// owner keeps processes apart, as the analysis gives each that lost QPs a finding of its own.
func (n *names) owner(o packet.Owner) packet.Owner {
	switch {
	case o == packet.Owner{}:
		return o
	case n.filtersByOwner:
		pid := n.standInPID(o.PID)
		if pid != 0 {
			n.given[Pair{"pid", strconv.Itoa(pid), strconv.Itoa(o.PID)}] = struct{}{}
		}
		return packet.Owner{PID: pid, Command: n.standInCommand(o.Command), Kernel: o.Kernel}
	case o.Kernel:
		return packet.Owner{Command: n.name("module", o.Command), Kernel: true}
	}
	return packet.Owner{Command: n.name("process", text.Owner(packet.Owner{PID: o.PID, Command: o.Command}))}
}

// PID returns the stand-in of a pid in a filter.
func (n *names) PID(pid int) int {
	n.filtersByOwner = true
	return n.standInPID(pid)
}

// Command returns the stand-in of a name in a filter.
func (n *names) Command(name string) string {
	n.filtersByOwner = true
	return n.standInCommand(name)
}

func (n *names) standInPID(pid int) int {
	const largestPID = 1 << 22
	if pid == 0 {
		return 0
	}
	return 1 + int(binary.BigEndian.Uint32(n.hash("pid", strconv.Itoa(pid)))%largestPID)
}

// standInCommand gives one stand-in to all that a comm test takes for one name.
func (n *names) standInCommand(name string) string {
	const longestComm = 15
	if name == "" {
		return ""
	}
	plain := strings.ReplaceAll(strings.Trim(name, "[]"), "-", "_")
	standIn := n.tag("program", plain[:min(len(plain), longestComm)])
	n.given[Pair{"program", standIn, name}] = struct{}{}
	return standIn
}
