package fleet

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"
)

func listed(host, state string, addresses ...string) Listed {
	p := Policy{}
	for _, a := range addresses {
		p.GIDs = append(p.GIDs, netip.MustParseAddr(a))
	}
	return Listed{State: state, Presence: Presence{Host: host, Policies: []Policy{p}}}
}

func TestNamesStandBesideWholeAddressesWithOneOwner(t *testing.T) {
	names := NamesOf([]Listed{
		listed("a", HostUp, "192.0.2.1", "2001:db8::1", "fe80::1", "2001:db8::"), listed("b", HostUp, "192.0.2.2", "fe80::1"),
		listed("gone", HostSilent, "192.0.2.2", "192.0.2.3"), listed("\x1b[2J", HostUp, "192.0.2.4"), listed("c", HostUp, "192.0.2.5"),
	}).Then(Part{Host: "earlier", GIDs: []netip.Addr{netip.MustParseAddr("192.0.2.5")}})
	for _, want := range []string{
		"192.0.2.1[ (a)] -> 192.0.2.2[ (b)] QP 0x12: lost from 192.0.2.1 to 192.0.2.2.",
		"see 192.0.2.1[ (a)]. Or 192.0.2.2[ (b)]: there, 2001:db8::1[ (a)]: or 2001:db8::[ (a)].",
		"192.0.2.11, 192.0.2.10, 1192.0.2.1, 192.0.2.1.5, 192.0.2.1/24, 2001:db8::11, 2001:db8::1:1, host-192.0.2.1 and ID/192.0.2.1-main.pcapng",
		"fe80::1 has two owners, and 192.0.2.4 none with a name",
		"192.0.2.3[ (gone)] and 192.0.2.5[ (earlier)] and ::ffff:192.0.2.1[ (a)] at 12:00:01.5 UTC",
		"a (192.0.2.1) took a snapshot",
	} {
		plain := regexp.MustCompile(`\[.*?]`).ReplaceAllString(want, "")
		want = strings.NewReplacer("[", "", "]", "").Replace(want)
		if got := names.Beside(plain); got != want || names.Beside(got) != got || (*HostNames)(nil).Beside(plain) != plain {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	const row = "  192.0.2.1  192.0.2.2  5\n"
	if got := names.BesideSentences(row + "  at noon  192.0.2.1 failed\n"); got != row+"  at noon  192.0.2.1 (a) failed\n" {
		t.Errorf("a report becomes %q", got)
	}
}
