package filter

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/text"

	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func mustParse(t testing.TB, text string) *Filter {
	t.Helper()
	f, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func mustCompile(t testing.TB, filters ...*Filter) *Program {
	t.Helper()
	program, err := Compile(filters)
	if err != nil {
		t.Fatal(err)
	}
	return program
}

func randomPackets(r *rand.Rand, n int) []*roce.Packet {
	var packets []*roce.Packet
	for len(packets) < n {
		if p := new(roce.Packet); p.Parse(filtertest.Frame(r)) {
			packets = append(packets, p)
		}
	}
	return packets
}

// run interprets a Program by its documentation, sharing no code with Match.
func run(program *Program, p *roce.Packet) uint32 {
	values := map[Field][]uint32{
		FieldQPN: {p.QPN}, FieldOpcode: {uint32(p.Opcode)}, FieldTrafficClass: {uint32(p.TrafficClass)},
		FieldVersion: {uint32(p.Version.String()[1] - '0')}, FieldPKey: {uint32(p.PKey)}, FieldCM: {0}, FieldPSN: {p.PSN},
	}
	if aeth, ok := p.AETH(); ok {
		values[FieldSyndrome] = []uint32{uint32(aeth.Syndrome)}
	}
	if p.IsCM() {
		values[FieldCM][0] = 1
	}
	for _, tag := range p.VLANs[:p.VLANCount] {
		values[FieldVLAN] = append(values[FieldVLAN], uint32(tag)%4096)
	}
	gids := map[Field][]roce.GID{FieldSrcGID: {p.Src}, FieldDstGID: {p.Dst}, FieldGID: {p.Src, p.Dst}}

	result := program.Always
	for i := 0; i < len(program.Steps); {
		step := program.Steps[i]
		test, branch := program.Tests[step.Test], step.No
		for _, v := range values[test.Field] {
			if slices.ContainsFunc(test.Ranges, func(r Range) bool { return r.First <= v && v <= r.Last }) {
				branch = step.Yes
			}
		}
		for _, gid := range gids[test.Field] {
			if slices.ContainsFunc(test.Prefixes, func(p netip.Prefix) bool { return p.Contains(netip.AddrFrom16(gid)) }) {
				branch = step.Yes
			}
		}
		deth, hasDETH := p.DETH()
		for _, f := range test.Flows {
			from, to := slices.Contains(test.Locals[f.Local], p.Src), slices.Contains(test.Locals[f.Local], p.Dst)
			if f.Role == RoleIn && to && f.QPN == p.QPN ||
				f.Role == RoleOut && from && f.QPN == p.QPN && (f.Peer == roce.GID{} || f.Peer == p.Dst) ||
				f.Role == RoleDatagram && from && hasDETH && f.QPN == deth.SourceQPN {
				branch = step.Yes
			}
		}
		result, i = result|branch.Grant, branch.Next
	}
	return result
}

func checkShape(t *testing.T, program *Program) {
	t.Helper()
	for i, step := range program.Steps {
		if min(step.Yes.Next, step.No.Next) <= i || max(step.Yes.Next, step.No.Next) > len(program.Steps) {
			t.Fatalf("step %d of %d: %+v", i, len(program.Steps), step)
		}
	}
	for _, test := range program.Tests {
		for i, r := range test.Ranges {
			if r.First > r.Last || i > 0 && test.Ranges[i-1].Last >= r.First {
				t.Fatalf("ranges %v", test.Ranges)
			}
		}
		for i, p := range test.Prefixes {
			if p != p.Masked() || !p.Addr().Is6() || i > 0 && (p.Overlaps(test.Prefixes[i-1]) || p.Addr().Less(test.Prefixes[i-1].Addr())) {
				t.Fatalf("prefixes %v", test.Prefixes)
			}
		}
	}
}

// checkAgreement compares each filter as written, simplified and compiled, and
// returns the number of matches.
func checkAgreement(t *testing.T, texts []string, qps []packet.QP, packets []*roce.Packet) (matches int) {
	t.Helper()
	var filters, written []*Filter
	for _, text := range texts {
		root, _ := new(parser).parse(text)
		simplified, _ := mustParse(t, text).Bind(qps)
		asWritten, _ := (&Filter{root: root}).Bind(qps)
		filters, written = append(filters, simplified), append(written, asWritten)
	}
	program := mustCompile(t, filters...)
	checkShape(t, program)
	for _, p := range packets {
		result := run(program, p)
		for i, f := range filters {
			want := written[i].Match(p)
			if f.Match(p) != want || (result>>i&1 == 1) != want {
				t.Fatalf("%q on %+v: as written %v, Match %v, program %#x", f, p, want, f.Match(p), result)
			}
			if want {
				matches++
			}
		}
	}
	return matches
}

func TestProgramAgreesWithMatch(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	matches, trials := 0, 0
	for range 150 {
		texts := make([]string, 1+r.IntN(packet.MaxFilters))
		for i := range texts {
			texts[i] = filtertest.Filter(r)
		}
		matches += checkAgreement(t, texts, filtertest.QPs(r), randomPackets(r, 100))
		trials += 100 * len(texts)
	}
	if matches < trials/4 || matches > trials*3/4 {
		t.Errorf("%d matches in %d trials is too lopsided to prove much", matches, trials)
	}
}

func TestMatchDoesNotAllocate(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	packets := randomPackets(r, 50)
	for range 100 {
		f, _ := mustParse(t, filtertest.Filter(r)).Bind(filtertest.QPs(r))
		if n := testing.AllocsPerRun(2, func() {
			for _, p := range packets {
				f.Match(p)
			}
		}); n != 0 {
			t.Fatalf("%q allocates %v times", f, n)
		}
	}
}

func FuzzParse(f *testing.F) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 30 {
		f.Add(filtertest.Filter(r))
	}
	for _, c := range mistakes {
		f.Add(c.text)
	}
	for _, c := range spellings {
		f.Add(c.text)
	}
	qps, packets := filtertest.QPs(r), randomPackets(r, 10)
	f.Fuzz(func(t *testing.T, s string) {
		if strings.Contains(s, "@") {
			t.Skip("it would open any file on this machine")
		}
		parsed, err := Parse(s)
		if err == nil {
			checkAgreement(t, []string{s}, qps, packets)
			checkSame(t, parsed.String(), s)
			return
		}
		e, ok := errors.AsType[*Error](err)
		if !ok || e.Offset < 0 || e.Offset+e.Length > len(s) || e.Suggestion == "" {
			t.Fatalf("%#v", err)
		}
		shown := strings.Replace(err.Error(), "\n", "", 2)
		if text.Line(shown) != shown || len(shown) > 4000 {
			t.Fatalf("unfit for a terminal: %q", err)
		}
	})
}
