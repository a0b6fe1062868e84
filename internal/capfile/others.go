package capfile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

const (
	// maxOthers is how many kinds of frame are told apart, and fewOthers how many a sentence names.
	maxOthers, fewOthers = 48, 4
	// linkIPoIB is what tcpdump writes on an IPoIB interface.
	linkIPoIB = 242
)

// OtherFrames counts the frames that are not RoCE, by what they are. Its zero value is empty.
type OtherFrames struct{ counts []otherCount }

type otherCount struct {
	roce.Other
	// link is set if Number is a link type that rocecap cannot decode.
	link   bool
	frames uint64
}

// otherKinds has each kind's name, and what it tells of why a file has no RoCE.
// A kind that is telling does so in any number. Any other must be half of the file, since hosts have some of it anyway.
var otherKinds = [...]struct {
	name, hint string
	telling    bool
}{
	roce.OtherUnknown:   {name: "unidentified frames"},
	roce.OtherCut:       {name: "frames cut before the BTH", hint: "Capture with a larger snap length."},
	roce.OtherEtherType: {name: "EtherType %#04x"},
	roce.OtherIP:        {name: "IP protocol %d"},
	roce.OtherARP:       {name: "ARP"},
	roce.OtherLLDP:      {name: "LLDP"},
	roce.OtherLLC:       {name: "802.2 LLC"},
	roce.OtherICMP:      {name: "ICMP"},
	roce.OtherUDP:       {name: "UDP"},
	roce.OtherTCP:       {name: "TCP"},
	roce.OtherPause:     {name: "pause frames", hint: "To see what they held up, capture the RoCE frames of that link too."},
	roce.OtherIWARP:     {"iWARP", "iWARP is RDMA over TCP, which rocecap does not analyze: Wireshark decodes it.", true},
	roce.OtherMPIHandshake: {"Open MPI's handshakes",
		"MPI is running over TCP, and not over RDMA. With '--mca pml ucx', Open MPI fails instead of falling back.", true},
	roce.OtherNVMeTCP: {name: "NVMe/TCP", hint: "This storage runs over TCP and not over RDMA: Wireshark decodes it."},
	roce.OtherSFlow:   {name: "sFlow", hint: "None of the sampled headers that were captured is RoCE's: mirror the port that carries it instead."},
	roce.OtherSFlowOfRoCE: {"sFlow with sampled RoCE headers",
		"Samples cannot show a loss or a stall, so mirror the port instead. To list them, run 'tshark -r FILE -O sflow'.", true},
	roce.OtherPort: {"RoCE-like frames on UDP port %d",
		"rocecap takes only UDP port 4791 for RoCE: Wireshark decodes another with the preference infiniband.rroce.port.", true},
	roce.OtherUltraEthernet: {"Ultra Ethernet", "Ultra Ethernet has a transport of its own, which rocecap does not analyze.", true},
	roce.OtherMirror:        {name: "mirrored frames (ERSPAN or Spectrum)", hint: "The mirror works, but copies no RoCE: check its source ports and its ACL."},
	roce.OtherTunnel:        {name: "GRE or VXLAN", hint: "rocecap looks inside these tunnels, and found no RoCE there either."},
	roce.OtherGeneve:        {name: "Geneve", hint: notUnwrapped},
	roce.OtherMPLS:          {name: "MPLS", hint: notUnwrapped},
	roce.OtherIPInIP:        {name: "IP in IP or SRv6", hint: notUnwrapped},
	roce.OtherEncrypted:     {name: "IPsec or MACsec", hint: "They are encrypted: capture where they are not."},
	roce.OtherRawInfiniBand: {name: "InfiniBand without a transport header", hint: "They are link or raw packets, or were cut short."},
}

const notUnwrapped = "rocecap does not look inside this kind of tunnel: capture before it or after it."

// Add takes a record that could not be parsed.
func (o *OtherFrames) Add(r *Record) {
	one := otherCount{Other: roce.Other{Number: uint16(r.Link)}, link: true}
	if supported(r.Link) {
		one = otherCount{Other: roce.Identify(r.Link, r.Data, int(r.Length))}
	}
	i := o.find(one)
	if i < 0 && len(o.counts) >= maxOthers && one.Number != 0 {
		one = otherCount{}
		i = o.find(one)
	}
	if i < 0 {
		i, o.counts = len(o.counts), append(o.counts, one)
	}
	// The largest stay in front, where the search ends soonest.
	for o.counts[i].frames++; i > 0 && o.counts[i].frames > o.counts[i-1].frames; i-- {
		o.counts[i], o.counts[i-1] = o.counts[i-1], o.counts[i]
	}
}

func (o *OtherFrames) find(one otherCount) int {
	return slices.IndexFunc(o.counts, func(c otherCount) bool { return c.Other == one.Other && c.link == one.link })
}

func (c otherCount) describe() (name, hint string, telling bool) {
	kind := otherKinds[c.Kind]
	switch {
	case c.link && c.Number == linkIPoIB:
		return "IPoIB", "An IPoIB interface shows only IP: 'rocecap ibdump' captures the port's InfiniBand frames.", true
	case c.link:
		return fmt.Sprintf("link type %d", c.Number), "rocecap cannot decode this link type: capture on the Ethernet or InfiniBand port itself.", true
	case c.Kind == roce.OtherPort && c.Number == roce.MRCPort:
		return fmt.Sprintf("MRC (UDP port %d)", c.Number), "MRC spreads a connection over many paths, and rocecap does not analyze it.", true
	case strings.Contains(kind.name, "%"):
		kind.name = fmt.Sprintf(kind.name, c.Number)
	}
	return kind.name, kind.hint, kind.telling
}

// Has reports whether there is a frame of that kind.
func (o OtherFrames) Has(kind roce.OtherKind) bool {
	return o.find(otherCount{Other: roce.Other{Kind: kind}}) >= 0
}

// Count returns how many frames there are.
func (o OtherFrames) Count() (n uint64) {
	for _, c := range o.counts {
		n += c.frames
	}
	return n
}

// String lists the largest kinds: "90% TCP, 10% ARP", or "only TCP".
func (o OtherFrames) String() string {
	var parts []string
	total := o.Count()
	rest := total
	for _, c := range o.counts {
		name, _, telling := c.describe()
		if c.frames == total {
			return "only " + name
		}
		if len(parts) < fewOthers || telling && len(parts) < 2*fewOthers {
			parts, rest = append(parts, text.Percent(float64(c.frames)/float64(total))+" "+name), rest-c.frames
		}
	}
	if rest > 0 {
		parts = append(parts, text.Percent(float64(rest)/float64(total))+" other")
	}
	return strings.Join(parts, ", ")
}

// Hint returns sentences on RDMA traffic among the frames that rocecap cannot analyze, or "".
func (o OtherFrames) Hint() string {
	for _, c := range o.counts {
		if _, hint, telling := c.describe(); telling {
			return hint
		}
	}
	return ""
}

// Explain says what a file without RoCE holds instead, and what to do.
func (o OtherFrames) Explain() string {
	const bypass = "A NIC's own RDMA traffic bypasses tcpdump, and 'rocecap capture' reaches it."
	var ofMost string
	if len(o.counts) == 0 {
		return bypass
	} else if 2*o.counts[0].frames >= o.Count() {
		_, ofMost, _ = o.counts[0].describe()
	}
	return fmt.Sprintf("The input holds %s. %s", o, cmp.Or(o.Hint(), ofMost, bypass))
}

// MarshalJSON writes a list, the largest kind first.
func (o OtherFrames) MarshalJSON() ([]byte, error) {
	type entry struct {
		What   string `json:"what"`
		Frames uint64 `json:"frames"`
	}
	list := make([]entry, len(o.counts))
	for i, c := range o.counts {
		list[i].What, _, _ = c.describe()
		list[i].Frames = c.frames
	}
	return json.Marshal(list)
}
