// Package fleet shares incidents between hosts through NATS. A Member is a
// daemon's side of that, and a Client an operator's. docs/fleet.md describes
// the messages, which are a stored format.
package fleet

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	schema = 1
	// maxMessage is far above the size of any valid message.
	maxMessage = 128 << 10
	maxText    = 2000
	// oldestFault is how long after a fault requests for it are still sent and obeyed.
	oldestFault = 5 * time.Minute
	maxWindow   = 24 * time.Hour
)

// request asks the owner of an address for its end. Its times count back from the moment of sending, so
// that the hosts' clocks need not agree. It has no field for a policy, a filter, a path or a command.
type request struct {
	Schema int    `json:"schema"`
	ID     string `json:"id"`
	Host   string `json:"host"`
	// The fault was Age ago, and the window reaches from Before it to After it.
	Age    time.Duration `json:"age_ns"`
	Before time.Duration `json:"before_ns"`
	After  time.Duration `json:"after_ns"`
}

func (r *request) valid() bool {
	return r.Schema == schema && store.IsID(r.ID) && hostPattern.MatchString(r.Host) &&
		r.Age >= 0 && r.Before >= 0 && r.Before <= maxWindow && r.After >= 0 && r.After <= r.Age
}

// Outcome is what became of a request.
type Outcome string

// The outcomes. After Unasked, Unanswered and Busy the request is sent again.
const (
	Unasked    Outcome = "unasked"    // NATS could not be reached
	Unanswered Outcome = "unanswered" // no daemon has the address
	Busy       Outcome = "busy"       // it is still writing earlier snapshots
	Obeyed     Outcome = "obeyed"
	Limited    Outcome = "limited" // by obey_limit
	Late       Outcome = "late"
	NoHistory  Outcome = "no-history" // no policy on that port holds any
	Invalid    Outcome = "invalid"
)

func (o Outcome) final() bool { return o != Unasked && o != Unanswered && o != Busy }

var explanations = map[Outcome]string{
	Unasked:    "was not asked: NATS could not be reached in time",
	Unanswered: "did not answer: no daemon of this fleet has that address, or it cannot reach NATS",
	Busy:       "was still writing earlier snapshots",
	Obeyed:     "took a snapshot",
	Limited:    "refused: it has reached its obey_limit",
	Late:       "refused: the request came too long after the fault",
	NoHistory:  "has no policy that keeps that port's recent past",
	Invalid:    "did not understand the request",
}

// Explain ends a sentence that starts with the address or its host.
func (o Outcome) Explain() string { return cmp.Or(explanations[o], "answered "+text.Quote(string(o))) }

// Answer is how the owner of an address took a request.
type Answer struct {
	GID     netip.Addr `json:"gid"`
	Outcome Outcome    `json:"outcome"`
	Host    string     `json:"host,omitzero"`
	Node    string     `json:"node,omitzero"`
	// Policies are those that will each publish a part.
	Policies []string `json:"policies,omitzero"`
}

func (a *Answer) valid() bool {
	return len(a.Outcome) <= 32 && hostPattern.MatchString(a.Host) && nodePattern.MatchString(a.Node) &&
		len(a.Policies) <= packet.MaxFilters && !slices.ContainsFunc(a.Policies, func(p string) bool { return !hostPattern.MatchString(p) })
}

// The roles of a part.
const (
	RoleOrigin   = "origin"   // a trigger fired there
	RolePeer     = "peer"     // it was asked
	RoleOperator = "operator" // "fleet snapshot", which has no capture
)

// Part is what one policy of one host has of an incident.
type Part struct {
	Schema int    `json:"schema"`
	ID     string `json:"id"`
	Role   string `json:"role"`
	Host   string `json:"host"`
	Node   string `json:"node"`
	Policy string `json:"policy"`
	// LocalID names the files on the host. It differs from ID where one snapshot serves several incidents.
	LocalID  string    `json:"local_id,omitzero"`
	Time     time.Time `json:"time"`
	Trigger  string    `json:"trigger"`
	Verdict  string    `json:"verdict"`
	Severity string    `json:"severity"`
	Cause    string    `json:"cause,omitzero"`
	// Watched is for how long before Time, at least, the policy had been capturing without a pause.
	Watched time.Duration `json:"watched_ns,omitzero"`
	// GIDs are the addresses of the policy's port.
	GIDs  []netip.Addr `json:"gids,omitzero"`
	Ports []Port       `json:"ports,omitzero"`
	Asked []Answer     `json:"asked,omitzero"`
	// Evidence is only in the first part that a snapshot serves. Earlier releases wrote none.
	Evidence *evidence.Evidence `json:"evidence,omitzero"`
	// Sent is when the host published it by its own clock, and Stored by the server's. Only a listing sets Stored.
	Sent   time.Time `json:"sent,omitzero"`
	Stored time.Time `json:"stored,omitzero"`
	// Capture is nil until the upload is done, and for good if Problem says why.
	Capture *Capture `json:"capture"`
	Problem string   `json:"problem,omitzero"`
}

// Capture describes an object in the store: pcapng, compressed with zstd.
type Capture struct {
	Bytes int64 `json:"bytes"`
	// Payload is set unless the frames were cut to their headers, and Thinned if max_upload left some out.
	Payload bool `json:"payload"`
	Thinned bool `json:"thinned"`
}

func (p *Part) object() string { return p.Node + "/" + p.Policy + "/" + p.LocalID }

func (p *Part) uploading() bool { return p.Role != RoleOperator && p.Capture == nil && p.Problem == "" }

// valid admits only names that are safe in a subject and in a file's name.
func (p *Part) valid() bool {
	return p.Schema == schema && store.IsID(p.ID) && (p.Role == RoleOperator || store.IsID(p.LocalID)) &&
		hostPattern.MatchString(p.Host) && nodePattern.MatchString(p.Node) && hostPattern.MatchString(p.Policy)
}

// Presence is what a daemon says of itself.
type Presence struct {
	Schema   int      `json:"schema"`
	Host     string   `json:"host"`
	Node     string   `json:"node"`
	Version  string   `json:"version"`
	Stopped  bool     `json:"stopped"`
	Pending  int      `json:"uploads_pending"`
	Policies []Policy `json:"policies"`
}

// Policy is a running policy.
type Policy struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// GIDs are the addresses of its port, for which it answers. A mirror port has none.
	GIDs []netip.Addr `json:"gids"`
	// Ports say which port has which of them.
	Ports []Port `json:"ports,omitzero"`
	// Before is its recorder's.
	Before time.Duration `json:"-"`
}

// Port is an RDMA port, or a netdev that has none.
type Port struct {
	Name string       `json:"name"`
	GIDs []netip.Addr `json:"gids"`
}

var (
	hostPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	nodePattern = regexp.MustCompile(`^[0-9a-f]{16}$`)
	notInHost   = regexp.MustCompile(`[^A-Za-z0-9_.-]`)
)

// acceptedName makes any system's host name one that other hosts accept.
func acceptedName(system string) string {
	name := strings.TrimLeft(notInHost.ReplaceAllString(system, "-"), "_.-")
	return cmp.Or(name[:min(len(name), 63)], "unnamed")
}

func hostName(c *config.Fleet) string {
	system, _ := os.Hostname() // acceptedName takes an empty name.
	return cmp.Or(c.Host, acceptedName(system))
}

func shortened(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "..."
}

type message interface {
	request | Answer | Part | Presence | complaint
}

func encode[T message](m *T) []byte {
	data, _ := text.MarshalJSON(m) // only a time past the year 9999 fails, and the empty message is then passed over
	return data
}

func decode[T message](data []byte) (m T, ok bool) {
	ok = len(data) <= maxMessage && json.Unmarshal(data, &m) == nil
	return m, ok
}

// names are a fleet's subjects and stores.
type names string

func (n names) stream() string   { return string(n) + "-incidents" }
func (n names) captures() string { return string(n) + "-captures" }
func (n names) hosts() string    { return string(n) + "-hosts" }

func (n names) ask(gid netip.Addr) string {
	bytes := gid.As16()
	return string(n) + ".ask." + hex.EncodeToString(bytes[:])
}

// complaints lies beside the addresses, so that the same permission covers it.
func (n names) complaints() string { return string(n) + ".ask.problem" }

func (n names) allParts() string         { return string(n) + ".incident.>" }
func (n names) partsOf(id string) string { return string(n) + ".incident." + token(id) + ".>" }

func (n names) part(p *Part) string {
	return string(n) + ".incident." + token(p.ID) + "." + p.Node + "." + token(p.Policy)
}

// token keeps a name's dots from splitting a subject.
func token(name string) string { return strings.ReplaceAll(name, ".", "=") }
