package roce_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

func softRoCEFrames(t testing.TB) (frames [][]byte) {
	for _, path := range testenv.SoftRoCE(t) {
		frames = append(frames, testenv.Frames(t, path)...)
	}
	return frames
}

// publicFrames include those of real adapters, and TCP and ARP beside them.
func publicFrames(t testing.TB) (frames [][]byte) {
	for _, name := range []string{
		"hex-cx4lx-cnp", "hex-read-request", "hex-rocev1-write-ack", "rocev1-cm-req", "rxe-atomic",
		"rxe-nccl-ring-node0", "rxe-rc-pingpong", "rxe-read-lat", "rxe-rping-cm", "rxe-send-bw",
		"rxe-uc-pingpong", "rxe-ud-pingpong", "rxe-write-bw", "qinq",
	} {
		frames = append(frames, testenv.Frames(t, testenv.Public(t, name+".pcap"))...)
	}
	return frames
}

func onRecordedFrames(t *testing.T, test func(*testing.T, [][]byte)) {
	t.Run("Soft-RoCE", func(t *testing.T) { test(t, softRoCEFrames(t)) })
	t.Run("public", func(t *testing.T) { test(t, publicFrames(t)) })
}

func TestRecordedFieldsEqualTsharks(t *testing.T) { onRecordedFrames(t, compareWithTshark) }

func TestBuiltFieldsEqualTsharks(t *testing.T) {
	r := seeded()
	var frames [][]byte
	for range 8 {
		for _, frame := range everyKindOfFrame(r) {
			// Not every tshark in use knows XRC, FLUSH and ATOMIC WRITE.
			op := parse(t, frame).Opcode
			if op.Known() && op.Transport() != roce.XRC && op.Operation() < roce.OpFlush {
				frames = append(frames, frame)
			}
		}
	}
	compareWithTshark(t, frames)

	out := testenv.Tshark(t, "-r", writePcap(t, frames), "-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE",
		"-Y", "(frame.protocols contains \":ip:udp\" && ip.checksum.status != 1) || "+
			"(frame.protocols contains \":ipv6:udp\" && udp.checksum.status != 1) || udp.length.bad")
	if out != "" {
		t.Errorf("bad checksums or lengths:\n%s", out)
	}
}

func writePcap(t *testing.T, frames [][]byte) string {
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	if err := w.WriteFileHeader(65535, layers.LinkTypeEthernet); err != nil {
		t.Fatal(err)
	}
	for _, frame := range frames {
		if err := w.WritePacket(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame); err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "frames.pcap")
	if err := os.WriteFile(path, file.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// compareWithTshark requires equal values, and also that tshark finds no
// InfiniBand field in a frame where we do not.
func compareWithTshark(t *testing.T, frames [][]byte) {
	ours := make([]fields, len(frames))
	all := fields{}
	for i, frame := range frames {
		var p roce.Packet
		if p.Parse(frame) {
			ours[i] = fieldsOf(&p)
			maps.Copy(all, ours[i])
		}
	}
	names := slices.Sorted(maps.Keys(all))
	args := []string{"-r", writePcap(t, frames), "-T", "fields", "-E", "occurrence=f", "-e", "frame.number"}
	for _, name := range names {
		args = append(args, "-e", name)
	}
	rows := strings.Split(strings.TrimSuffix(testenv.Tshark(t, args...), "\n"), "\n")
	if len(rows) != len(frames) || len(names) < 30 {
		t.Fatalf("%d rows of %d fields for %d frames", len(rows), len(names), len(frames))
	}
	for i, row := range rows {
		for column, theirs := range strings.Split(row, "\t")[1:] {
			name := names[column]
			value, ok := ours[i][name]
			if (ok || strings.HasPrefix(name, ib)) && value != theirs && value != inDecimal(theirs) {
				t.Errorf("frame %d, %s: got %q, tshark has %q", i+1, name, value, theirs)
			}
		}
		if t.Failed() {
			t.Fatalf("the frame: %x", frames[i])
		}
	}
}

func inDecimal(text string) string {
	if n, err := strconv.ParseUint(text, 0, 64); err == nil {
		return strconv.FormatUint(n, 10)
	}
	return strings.NewReplacer("False", "0", "True", "1").Replace(text)
}

const ib = "infiniband."

// fields holds values by tshark's names for them.
type fields map[string]string

// add takes names and values in turn.
func (f fields) add(prefix string, pairs ...any) {
	for i := 0; i < len(pairs); i += 2 {
		name := prefix + fmt.Sprint(pairs[i])
		switch value := pairs[i+1].(type) {
		case string:
			f[name] = value
		case bool:
			f[name] = map[bool]string{false: "0", true: "1"}[value]
		case []byte:
			f[name] = hex.EncodeToString(value)
		default:
			f[name] = fmt.Sprintf("%d", value)
		}
	}
}

func fieldsOf(p *roce.Packet) fields {
	f := fields{}
	switch {
	case p.Version == roce.V1:
		f.add(ib+"grh.", "sgid", asIPv6(p.Src), "dgid", asIPv6(p.Dst), "tclass", p.TrafficClass)
	case p.Src.Addr().Is4():
		f.add("ip.", "src", p.Src.String(), "dst", p.Dst.String(), "dsfield", p.TrafficClass, "dsfield.dscp", p.DSCP())
	default:
		f.add("ipv6.", "src", p.Src.String(), "dst", p.Dst.String(), "tclass", p.TrafficClass)
	}
	if port, ok := p.SourcePort(); ok {
		f.add("udp.", "srcport", port)
	}
	if p.VLANCount > 0 {
		inner := p.VLANs[p.VLANCount-1]
		f.add("vlan.", "id", inner&0xfff, "priority", inner>>13)
	}
	if p.VLANCount > 1 {
		f.add("ieee8021ad.", "id", p.VLANs[0]&0xfff)
	}
	flags := p.Flags()
	f.add(ib+"bth.", "opcode", p.Opcode, "p_key", p.PKey, "destqp", p.QPN, "psn", p.PSN,
		"se", flags.Solicited, "m", flags.Migrated, "a", flags.AckRequest)
	f.addExtensions(p)
	if cm, ok := p.CM(); ok {
		f.addCM(&cm)
	}
	return f
}

func asIPv6(g roce.GID) string {
	if g.Addr().Is4() {
		return "::ffff:" + g.String()
	}
	return g.String()
}

func (f fields) addExtensions(p *roce.Packet) {
	if h, ok := p.AETH(); ok {
		f.add(ib+"aeth.", "syndrome", h.Syndrome, "msn", h.MSN)
	}
	if h, ok := p.DETH(); ok {
		f.add(ib+"deth.", "q_key", h.QKey, "srcqp", h.SourceQPN)
	}
	if h, ok := p.RETH(); ok {
		f.add(ib+"reth.", "va", h.Address, "r_key", h.RKey, "dmalen", h.Length)
	}
	if h, ok := p.AtomicETH(); ok {
		f.add(ib, "reth.va", h.Address, "reth.r_key", h.RKey, "atomiceth.swapdt", h.SwapOrAdd, "atomiceth.cmpdt", h.Compare)
	}
	if original, ok := p.AtomicAck(); ok {
		f.add(ib, "atomicacketh.origremdt", original)
	}
	if immediate, ok := p.Immediate(); ok {
		f.add(ib, "immdt", fmt.Sprintf("%08x", immediate))
	}
	if key, ok := p.InvalidateKey(); ok {
		f.add(ib, "ieth", fmt.Sprintf("%08x", key))
	}
}

func (f fields) addCM(cm *roce.CM) {
	f.add(ib+"mad.", "attributeid", cm.Kind, "transactionid", cm.TransactionID)
	common := []any{"localcommid", cm.LocalID, "remotecommid", cm.RemoteID, "private", cm.PrivateData}
	switch cm.Kind {
	case roce.CMReq:
		f.addRequest(cm)
	case roce.CMRep:
		f.add(ib+"cm.rep", "", cm.LocalID)
		f.add(ib+"cm.rep.", "remotecommid", cm.RemoteID, "localqkey", cm.QKey, "localqpn", cm.QPN, "startpsn", cm.PSN,
			"respres", cm.ResponderResources, "initdepth", cm.InitiatorDepth, "rnrretrcount", cm.RNRRetries,
			"localcaguid", cm.GUID, "private", cm.PrivateData)
	case roce.CMRTU:
		f.add(ib+"cm.rtu.", common...)
	case roce.CMRej:
		f.add(ib+"cm.rej.", append(common, "msgrej", cm.Subject, "reason", cm.Reason)...)
	case roce.CMDReq:
		f.add(ib+"cm.dreq.", common...)
		f.add(ib+"cm.req.", "remoteqpneecn", cm.QPN)
	case roce.CMDRep:
		f.add(ib+"cm.drsp.", common...)
	}
}

func (f fields) addRequest(cm *roce.CM) {
	const req = ib + "cm.req."
	f.add(ib+"cm.req", "", cm.LocalID)
	f.add(req, "localcaguid", cm.GUID, "localqkey", cm.QKey, "localqpn", cm.QPN, "startpsn", cm.PSN,
		"responderres", cm.ResponderResources, "initdepth", cm.InitiatorDepth, "pkey", cm.PKey, "pppmtu", cm.MTU,
		"remoteresptout", cm.RemoteCMTimeout, "localresptout", cm.LocalCMTimeout, "maxcmretr", cm.CMRetries,
		"retrcount", cm.Retries, "rnrretrcount", cm.RNRRetries, "prim_localacktout", cm.AckTimeout,
		"transpsvctype", min(cm.Transport>>5, 3), "ext_transport", cm.Transport == roce.XRC,
		"prim_tfcclass", cm.TrafficClass, "prim_hoplim", cm.HopLimit)
	src, dst, ok := cm.Addresses()
	if !ok {
		f.add(req, "serviceid", cm.ServiceID, "private", cm.PrivateData)
	} else {
		family := map[bool]string{true: "4", false: "6"}[src.Addr().Is4()]
		f.add(req, "serviceid.dport", dst.Port(), "ip_cm.sport", src.Port(),
			"ip_cm.sip"+family, src.Addr().String(), "ip_cm.dip"+family, dst.Addr().String())
	}
	if _, overIPv4 := f["ip.src"]; overIPv4 { // where tshark shows only the last four bytes
		f.add(req, "prim_localgid_ipv4", netip.AddrFrom4([4]byte(cm.LocalGID[12:])).String(),
			"prim_remotegid_ipv4", netip.AddrFrom4([4]byte(cm.RemoteGID[12:])).String())
	} else {
		f.add(req, "prim_localgid", asIPv6(cm.LocalGID), "prim_remotegid", asIPv6(cm.RemoteGID))
	}
}
