package filter

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/roce"
)

func checkSame(t *testing.T, text, plain string) {
	t.Helper()
	got, want := mustCompile(t, mustParse(t, text)), mustCompile(t, mustParse(t, plain))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%.80q is %v, want %v", text, got, want)
	}
}

func checkRefused(t *testing.T, text, word, message string) {
	t.Helper()
	_, err := Parse(text)
	e, ok := errors.AsType[*Error](err)
	if !ok {
		t.Errorf("%.80q: got %v, want an *Error", text, err)
	} else if text[e.Offset:e.Offset+e.Length] != word || !strings.Contains(e.Problem+" "+e.Suggestion, message) {
		t.Errorf("want %q under %q, got:\n%v", message, word, err)
	}
}

func TestMatch(t *testing.T) {
	p := &roce.Packet{
		Version: roce.V2, Src: roce.GIDFrom(netip.MustParseAddr("192.0.2.129")), Dst: roce.GIDFrom(netip.MustParseAddr("198.51.100.7")),
		TrafficClass: 107, VLANs: [2]uint16{0xe064, 200}, VLANCount: 2, Opcode: 0x0a, PKey: 0x8001, QPN: 18,
	}
	for want, texts := range map[bool][]string{
		true: {"", " \n", "qpn 18", "qpn 1-18", "qpn 18-99,5", "gid 192.0.2.128/25", "gid 198.51.100.7", "gid ::/0", "gid 0.0.0.0/0",
			"src gid 192.0.0.0/8,192.0.1.0/24", "vlan", "vlan 100 and vlan 200", "dscp 26", "ce", "pkey 0x8001", "op write", "op 10",
			"not nak", "not not v2", "not v2 or ce", "not (v2 and cm)", "(v1 and cm) or ce", "gid 192.0.2.129 and gid 198.51.100.7"},
		false: {"qpn 17,19", "qpn 0x18", "gid 192.0.2.0/25", "dst gid 192.0.2.129", "src host 198.51.100.7", "gid ::192.0.2.129",
			"vlan 101", "dscp 27", "pkey 1", "op send,read,atomic,ack", "v1", "cm", "cnp", "not v1 and cm", "not (v1 or ce)", "v1 and (cm or ce)"},
	} {
		for _, text := range texts {
			if got := mustParse(t, text).Match(p); got != want {
				t.Errorf("%q: got %v", text, got)
			}
		}
	}
}

var spellings = []struct{ text, plain string }{
	{"QPN 0X00aB AND Not V1", "qpn 171 and not v1"},
	{"qpn 000018", "qpn 18"},
	{"qpn QPN 0x0012,", "qpn 18"},
	{"qpn=18:", "qpn 18"},
	{"qpn: 3 , 1,,2", "qpn 1-3"},
	{"(qpn ( 1, 2, ))", "qpn 1-2"},
	{"qpn [ 1, 2 ] or qpn {3}", "qpn 1-3"},
	{"\ufeffqpn\u00a018\r\n\tand v2\n", "qpn 18 and v2"},
	{"not qpn 1 and v2 and not (qpn 2 or qpn 3)", "not qpn 1-3 and v2"},
	{"gid 192.0.2.77/24", "gid ::ffff:192.0.2.0/120"},
	{"host ['192.0.2.1', \"FE80::1\"]", "gid 192.0.2.1,fe80::1"},
	{"gid [fe80::1%eth2.100]/64", "gid fe80::/64"},
	{"gid fe80::1:, fe80:::, ::", "gid fe80::1,fe80::,::"},
	{"gid GID: 254:128:00:00:00:00:00:00:02:02:201:255:254:07:237:03", "gid fe80::202:c9ff:fe07:ed03"},
	{"gid fe:80:00:00:00:00:00:00:00:00:00:00:00:00:00:10", "gid fe80::10"},
	{"gid 0xfe800000000000000000000000000001", "gid fe80::1"},
	{"gid (80FE/3ED07FEFFC90202)", "gid fe80::202:c9ff:fe07:ed03"},
	{"gid localGid ::ffff:192.0.2.1", "gid 192.0.2.1"},
	{"v1&&!cm and!!nak", "v1 and not cm and nak"},
	{"!(v1||cm)", "not (v1 or cm)"},
	{"host ::1 or ::2 or fe80::3", "gid ::1,::2,fe80::3"},
	{"src or dst net 10/8,172.16 mask 255.240.0.0", "gid 10.0.0.0/8,172.16.0.0/12"},
	{"src lid 1 or 2", "src lid 1,2"},
	{"rqpn 0x12, rqpn 0x13", "qpn 18,19"},
	{"DCI QP 0x12 or RC QP 0x13 wqe[7]: or QP 20", "qpn 18-20"},
	{"qpn RC QP 0x12, [rqpn 0x13 dlid=0 sl=0 dgid=::ffff:192.0.2.1] and v2", "qpn 18,19 and v2"},
	{"[rqpn 0x12] or [rqpn 0x13", "qpn 18,19"},
	{"lqpn DCI QP 0x12", "lqpn 18"},
	{"GID[  3]:\t\t::ffff:192.0.2.1, RoCE v2 and nak", "gid 192.0.2.1 and nak"},
	{"src gid GID[ 0]: fe80::1, RoCE v1, GID[12]: fe80::2", "src gid fe80::1,fe80::2"},
	{"(traddr=192.0.2.1,trsvcid=4420,src_addr=192.0.2.9) and nak", "gid 192.0.2.1 and nak"},
	{"+- nvme0 rdma traddr=192.0.2.1 trsvcid=4420 live optimized", "gid 192.0.2.1"},
	{"dst trtype:RDMA adrfam:IPv6 traddr:fe80::1 trsvcid:4420 subnqn:nqn.2016-06.io.spdk:cnode1", "dst gid fe80::1"},
	{"host host_traddr=192.0.2.9,traddr=192.0.2.1,traddr: 192.0.2.2", "gid 192.0.2.1,192.0.2.2"},
	{"gid host_traddr=192.0.2.9", "gid 192.0.2.9"},
}

func TestSpellings(t *testing.T) {
	for _, c := range spellings {
		checkSame(t, c.text, c.plain)
	}
}

var mistakes = []struct{ text, word, message string }{
	{"v1 and v2 or cm", "or", "needs parentheses"},
	{"v1 andd v2", "andd", `mean "and"`}, //nolint:misspell // the typo under test
	{"v1 v2", "v2", "join tests"},
	{"nak,rnr", ",", "join tests"},
	{"qpn 1, gid ::1", "gid", "join tests"},
	{"v1 and", "", "ends where"},
	{"()", ")", "test is missing"},
	{"(v1", "(", "never closed"},
	{"v1)", ")", "closes nothing"},
	{"not [v1 or v2]", "[v1", "unknown word"},
	{"udp[8] = 4", "udp[8]", "udp[8] is op"},
	{"qpn==18", "==", "right after their keyword"},
	{"port 4420", "4420", "host TARGET"},
	{"udp dst port 4791 or 4420", "4420", "comm nvme_rdma"},
	{"not port 22", "22", "use tcpdump"},
	{"udp port", "", "needs a value"},
	{"udp src port 4791", "port", "no test reads the source port"},
	{"src and dst port 4791", "port", "no test reads the source port"},
	{"ip proto 6", "6", "use tcpdump"},
	{"ether proto 0x0806", "0x0806", "RoCEv1 is 0x8915"},
	{"ether host 02:00:00:00:00:01", "ether", "MAC"},
	{"not roce", "roce", "(v1 or v2)"},
	{"v1 & v2", "&", `"&&"`},
	{"udp && host ::1 || ::2", "||", "write (udp && host ::1) || ..."},
	{"(host ::1) or ::2", "::2", `"gid ::2"`},
	{"host ::1 or nak or ::2", "::2", `"gid ::2"`},
	{"net 192.0.2.0 mask 255.0.255.0", "255.0.255.0", "not a netmask"},
	{"net 192.0.2.0/24 mask 255.0.0.0", "255.0.0.0", "not a netmask"},
	{"net 300", "300", "not a GID"},
	{"src 703", "703", `"src lid 703"`},
	{"lqpn [rqpn 0x12]", "[rqpn", "not a valid QPN"},
	{"trsvcid=4420", "trsvcid", "host TARGET"},
	{"traddr=node7,trsvcid=4420", "traddr=node7,trsvcid=4420", "not looked up"},
	{"qpn != 18", "!=", "not qpn 18"},
	{"qpn <18", "<18", "100-200"},
	{"ip.src == 192.0.2.1", "ip.src", "src gid"},
	{"src qpn 18", "qpn", "destination"},
	{"192.0.2.1", "192.0.2.1", `"gid 192.0.2.1"`},
	{"write", "write", `"op write"`},
	{"qpn18", "qpn18", "space after qpn"},
	{"lqpn 0x1000000", "0x1000000", "too large"},
	{"v2 and PID rping", "rping", "goes after comm"},
	{"comm", "", "needs a value"},
	{`comm ""`, `""`, "cannot be empty"},
	{`comm "my job`, `"my`, "two plain quotes"},
	{"process rping", "process", "comm NAME"},
	{"qpn", "", "needs a value"},
	{"qpn and v1", "and", "needs a value"},
	{"qpn 1 or 2", "2", "commas"},
	{"qpn (1 or 2)", "or", "commas"},
	{"qpn 1 2", "2", "commas"},
	{"qpn 1a", "1a", `"0x1a"`},
	{"qpn 0x", "0x", "not a valid QPN"},
	{"qpn 1_000", "1_000", "not a valid QPN"},
	{"qpn -1", "-1", "neither"},
	{"qpn 1 - 5", "-", "without spaces"},
	{"qpn 9-5", "9-5", `"5-9"`},
	{"qpn 0x1000000", "0x1000000", "16777215"},
	{"qpn 18446744073709551634", "18446744073709551634", "too large"},
	{"vlan 4096", "4096", "4095"},
	{"pkey 65536", "65536", "65535"},
	{"dscp 106", "106", "dscp 26"},
	{"op 256", "256", "255"},
	{"op wirte", "wirte", `"write"`},
	{"op cnp", "cnp", "without op"},
	{"gid 3", "3", "GID index"},
	{"host node7", "node7", "not looked up"},
	{"gid 02:00:00:00:00:01", "02:00:00:00:00:01", "MAC"},
	{"gid 192.0.2.256", "192.0.2.256", "not a GID"},
	{"gid 10/8", "10/8", "not a GID"},
	{"gid fe80::1%a;fe80::2", "fe80::1%a;fe80::2", "not a GID"},
	{"gid 192.0.2.0/33", "192.0.2.0/33", "/0 to /32"},
	{"gid ::/129", "::/129", "/0 to /128"},
	{"gid ::ffff:192.0.2.0/24", "::ffff:192.0.2.0/24", `"192.0.2.0/24"`},
	{"gid 0/FFFFC0000201", "0/FFFFC0000201", "little-endian"},
	{"gid 20:01:0:0:0:0:0:0:0:0:0:0:0:0:0:10", "20:01:0:0:0:0:0:0:0:0:0:0:0:0:0:10", "1401::a if it is decimal, as from perftest, or 2001::10"},
	{"gid fe:128:0:0:0:0:0:0:0:0:0:0:0:0:0:1", "fe:128:0:0:0:0:0:0:0:0:0:0:0:0:0:1", "all decimal"},
	{"qpn @", "@", "file name"},
	{`qpn @"a b`, `@"a`, "file name"},
}

func TestMistakes(t *testing.T) {
	for _, c := range mistakes {
		checkRefused(t, c.text, c.word, c.message)
	}
}

func TestCaret(t *testing.T) {
	for _, c := range []struct{ before, word, after, line, carets string }{
		{"v1\tand ", "x", "", "v1 and x", "       ^"},
		{"網卡 ", "網", " y", "網卡 網 y", "     ^^"},
		{"\x1b ", "\xff", "", `\x1b \xff`, "     ^^^^"},
		{"v1\r\nor ", "x", "\r\nor v2", "or x", "   ^"},
		{"qpn", "", "", "qpn", "   ^"},
		{strings.Repeat("a", 999), "X", strings.Repeat("b", 999),
			"..." + strings.Repeat("a", 36) + "X" + strings.Repeat("b", 36) + "...", strings.Repeat(" ", 39) + "^"},
	} {
		err := &Error{Text: c.before + c.word + c.after, Offset: len(c.before), Length: len(c.word), Suggestion: "s"}
		if want := "\n  " + c.line + "\n  " + c.carets + " s"; !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %v\nwant %s", err, want)
		}
	}
}

func TestString(t *testing.T) {
	if got := mustParse(t, " QPN 0x12,  19\r\n\tand v2\n").String(); got != "QPN 0x12,  19 and v2" {
		t.Errorf("got %q", got)
	}
}

// series joins n copies of format, which is given the even numbers.
func series(n int, format, separator string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, 2*i)
	}
	return strings.Join(parts, separator)
}

func TestLimits(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("(", n) + "v1" + strings.Repeat(")", n) }
	for _, c := range []struct{ within, more, word, message string }{
		{"qpn " + series(MaxQPNs, "%[1]d-%[1]d", ","), " and qpn 7", "7", "limit of 65,536 QPNs"},
		{"gid " + series(MaxGIDs, "fe80::%x", ","), " or src gid ::1", "::1", "limit of 4,096 GIDs"},
		{series(MaxTests/2, "(v2 and qpn %d)", " or "), " or cm", "cm", "limit of 256 tests"},
		{nested(maxNesting), " or " + nested(maxNesting+1), "(", "limit of 100"},
		{strings.Repeat("not ", maxTextSize/4-1) + "cm  ", " ", "", "limit of 4 MiB"},
	} {
		mustCompile(t, mustParse(t, c.within))
		checkRefused(t, c.within+c.more, c.word, c.message)
	}
}

func TestSiblingsMerge(t *testing.T) {
	list := "qpn " + series(MaxQPNs, "%d", ",")
	checkSame(t, series(MaxQPNs, "qpn %d", " or "), list)
	checkSame(t, series(1000, "not gid ::%x", " and "), "not gid "+series(1000, "::%x", ","))
}

func TestCompile(t *testing.T) {
	got := mustCompile(t, mustParse(t, "v2 and not qpn 5"), nil, mustParse(t, ""), mustParse(t, "qpn 0x5"))
	want := &Program{
		Tests: []Test{{Field: FieldVersion, Ranges: []Range{{2, 2}}}, {Field: FieldQPN, Ranges: []Range{{5, 5}}}},
		Steps: []Step{
			{Test: 0, Yes: Branch{Next: 1}, No: Branch{Next: 2}},
			{Test: 1, Yes: Branch{Next: 2}, No: Branch{Next: 2, Grant: 1}},
			{Test: 1, Yes: Branch{Next: 3, Grant: 8}, No: Branch{Next: 3}},
		},
		Always: 4,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	full := mustParse(t, series(MaxTests/2, "(v2 and qpn %d)", " or "))
	for limit, filters := range map[string][]*Filter{"limit of 32": make([]*Filter, 33), "limit of 256": {full, mustParse(t, "cm")}} {
		if _, err := Compile(filters); err == nil || !strings.Contains(err.Error(), limit) {
			t.Errorf("got %v, want the %s", err, limit)
		}
	}
}
