// Package source chooses how to capture on each target, opens it, keeps its
// filters in step with the host's QPs, and opens it again when it is lost.
package source

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// Kind is a way of getting frames.
type Kind string

// The values of --source.
const (
	Auto        Kind = "auto"
	Verbs       Kind = "verbs"
	SnifferFlag Kind = "sniffer-flag"
	TC          Kind = "tc"
	XDP         Kind = "xdp"
	AFXDP       Kind = "afxdp"
	Packet      Kind = "packet"
	// IBDump runs NVIDIA's ibdump. Auto never takes it.
	IBDump Kind = "ibdump"
	// None takes no frames, which leaves a port's counters and QPs.
	None Kind = "none"
)

// Kinds lists the values of --source.
var Kinds = []string{string(Auto), string(Verbs), string(SnifferFlag), string(TC), string(XDP), string(AFXDP), string(Packet),
	string(IBDump), string(None)}

// ErrNeedsMirror is the refusal of AFXDP on any other port.
var ErrNeedsMirror = errors.New("source afxdp takes frames away from the host, so it is for mirror ports only: add --mirror, or use --source xdp")

// ErrNoFrames is the refusal of None by a command that has nothing but frames to give.
var ErrNoFrames = errors.New("source none takes no frames, so there would be nothing to capture: use it with 'rocecap top', or in a policy")

// NoDevices is what to say on a host without RDMA.
const NoDevices = "no RDMA devices: load the card's RDMA driver (such as mlx5_ib), or add a software one with " +
	"'rdma link add rxe0 type rxe netdev NETDEV'; 'rocecap capture -i NETDEV' and 'rocecap demo' need none"

// ParseKind reads a value of --source.
func ParseKind(text string) (Kind, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(Kinds, name) {
		return "", fmt.Errorf("%q is not a source: use one of %s", text, strings.Join(Kinds, ", "))
	}
	return Kind(name), nil
}

// IsSniffer reports whether the source has the NIC copy the port's frames, and so sees a hardware port's own RDMA.
func (k Kind) IsSniffer() bool { return packet.IsSniffer(string(k)) }

// Selection is a filter, and how much to keep of the frames that it selects.
// One with a nil Filter selects nothing.
type Selection struct {
	Filter *filter.Filter
	Snap   packet.Snap
	// Pauses asks for the pause frames that no filter selects too, as evidence. They come with Filters 0, within a
	// pauseBudget, and are in no count of matches or drops.
	Pauses bool
}

// Request says what to capture.
type Request struct {
	// Targets are RDMA devices, their ports as DEV:PORT, or netdevs.
	Targets []string
	// Optional are those of Targets that are left out, with a notice, if they cannot capture and another can.
	Optional []string
	// Links, unless nil, are where netdevs are captured in place of those above them. The capture then outlasts the
	// removal of one. See AddAny.
	Links []rdma.Link
	// Kind is Auto if empty.
	Kind Kind
	// Selections are numbered as in a frame's Filters.
	Selections []Selection
	// Unfiltered asks for every frame of an RDMA port, RoCE or not, in place of Selections. Kind must be Auto.
	Unfiltered bool
	// BufferSize is in bytes, for each source; 0 means the default.
	BufferSize int64
	// Slots, unless 0, is the depth of a verbs queue in frames, whatever BufferSize is.
	Slots int
	// Mirror says that the targets only receive a switch's copies.
	Mirror bool
	// Decap strips the wrappers of mirrored frames.
	Decap bool
	// Force allows what may disturb a port's connections.
	Force bool
	// Budgeted has a verbs sniffer stand by while its copy costs more than the host can afford.
	Budgeted bool
	// FallBack has Auto settle for None on a port that has no sniffer to give: see Live.FellBack. A failure that may
	// pass, such as a reset, is still an error.
	FallBack bool
	// QPs, unless nil, is kept up to date with the targets' QPs, and batches carry the changes.
	QPs *qp.Host
	// Notify receives lines for the user, such as which source was chosen and
	// why. It may be nil, and is called from several goroutines.
	Notify func(line string)
}
