package anonymize

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// fates says what becomes of each field of all that a file's writer takes. A struct has "parts" that are listed in turn.
var fates = map[string]struct{ kept, replaced, dropped, parts string }{
	"capfile.Header":   {"Snap Application Start OldPcap OmitOS", "Filter Comments", "", "Interfaces QPs"},
	"packet.Interface": {"Link", "Name Source", "Notes", ""},
	"packet.Gap":       {"From To Interface Dropped", "Reason", "", "Frames"},
	"packet.Count":     {"N Known", "", "", ""},
	"packet.QP": {"Port LQPN RQPN DEVX Created Destroyed", "Device Type State Local Peer PortGIDs GID PeerGID", "",
		"Owner SQPSN RQPSN Path States"},
	"packet.Owner":           {"Kernel", "Command", "PID Job Cgroup", ""},
	"packet.Path":            {"MTU", "", "", "Timeout Retries RNRRetries TrafficClass"},
	"packet.Setting[uint8]":  {"Value Known", "", "", ""},
	"packet.Setting[uint32]": {"Value Known", "", "", ""},
	"packet.StateChange":     {"Time", "State Cause", "", ""},
	"packet.Frame":           {"Time Length Dropped Interface Direction", "Data", "Filters", ""},
	"capfile.Incident":       {"", "ID Blind Forgotten", "", "Triggers"},
	"capfile.Trigger":        {"Time Asked", "Text", "", "Flow"},
	"flow.Key":               {"QPN Source", "", "", "Route"},
	"flow.Route":             {"", "Src Dst", "", ""},
	"capfile.LinkDown":       {"From To InUse Removed", "Port", "", ""},
	"capfile.Counter":        {"", "Port Name", "", "Samples"},
	"capfile.Sample":         {"Time Value", "", "", ""},
	"capfile.Timeline":       {"Start Seconds PeersOmitted SlowdownsOmitted", "Port", "", "LinkDown Series Peers Slowdowns"},
	"capfile.TimelineSeries": {"Priority", "Of Name Class", "", "PerSecond"},
	"capfile.PerSecond":      {"From", "", "", "Values"},
	"capfile.PeerSeries":     {"", "Src Dst", "", "Bytes Latency Retransmissions CNPs"},
	"capfile.Slowdown": {"From To Usual During Worst WorstFor Ended FromStart Partial Intermittent Timed Retransmissions CNPs Marked", "Src Dst",
		"FirstFrame LastFrame", ""},
	"capfile.Counts":    {"Matched ContextDropped ContextEvicted LossUnknown", "", "", "Seen RoCE Missed"},
	"capfile.CutFrames": {"RoCE Unknown roceEnd unknownEnd", "", "", ""},
}

const private = "payroll@198.51.100.9"

// filled returns a value in which no field is zero, and every text and address is private.
func filled[T any]() (value T) {
	fill(reflect.ValueOf(&value).Elem())
	return value
}

func fill(v reflect.Value) {
	ip := netip.MustParseAddr("198.51.100.9")
	for _, whole := range []reflect.Value{
		reflect.ValueOf(ip), reflect.ValueOf(netip.AddrPortFrom(ip, 7)), reflect.ValueOf(flow.Addr(ip.As16())),
		reflect.ValueOf(time.Unix(7, 0)), reflect.ValueOf(private), reflect.ValueOf(true),
	} {
		if v.Type() == whole.Type() {
			v.Set(whole)
			return
		}
	}
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fill(v.Field(i))
			}
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	default:
		v.Set(reflect.ValueOf(7).Convert(v.Type()))
	}
}

func wantFates(t *testing.T, before, after reflect.Value) {
	if before.Kind() == reflect.Slice {
		before, after = before.Index(0), after.Index(0)
	}
	fate := fates[before.Type().String()]
	for i := range before.NumField() {
		field, was, is := before.Type().Field(i), before.Field(i), after.Field(i)
		in := func(names string) bool { return slices.Contains(strings.Fields(names), field.Name) }
		same := !field.IsExported() || reflect.DeepEqual(was.Interface(), is.Interface())
		switch {
		case in(fate.parts):
			wantFates(t, was, is)
		case in(fate.kept) && same, in(fate.dropped) && is.IsZero():
		case in(fate.replaced) && !same && !is.IsZero() && !strings.Contains(fmt.Sprint(is), "payroll") && !strings.Contains(fmt.Sprint(is), "198.51.100"):
		case in(fate.kept + " " + fate.replaced + " " + fate.dropped):
			t.Errorf("%s.%s was %v, and is %v", before.Type(), field.Name, was, is)
		default:
			t.Errorf("%s.%s is new: decide whether it may be in an anonymized file, and list it in fates", before.Type(), field.Name)
		}
	}
}

func wantFatesOf[T any](t *testing.T, anonymize func(T) T) {
	wantFates(t, reflect.ValueOf(filled[T]()), reflect.ValueOf(anonymize(filled[T]())))
}

func TestEveryFieldHasItsFate(t *testing.T) {
	a := New(keyOf(1))
	wantFatesOf(t, a.header)
	wantFatesOf(t, gap)
	wantFatesOf(t, a.incident)
	wantFatesOf(t, a.linkDown)
	wantFatesOf(t, a.history)
	wantFatesOf(t, a.timeline)
	wantFatesOf(t, func(c capfile.Counts) capfile.Counts { return c })
	wantFatesOf(t, func(c capfile.CutFrames) capfile.CutFrames { return c })
	wantFatesOf(t, func(f packet.Frame) packet.Frame { return withData(&f, []byte{1}) })
}

func TestTriggersKeepTheirWordsAndNothingElse(t *testing.T) {
	a := New(keyOf(1))
	standIns := strings.NewReplacer(
		"192.0.2.1", a.GID(gidOf("192.0.2.1")).String(), "fe80::2", a.GID(gidOf("fe80::2")).String(), "rail7", a.device("rail7"),
		"00:00:5e:00:53:01", a.MAC(roce.MAC{0, 0, 0x5e, 0, 0x53, 1}).String(), " (pay) to (roll, pid 33, rank 2)", "", "node-17", "another host",
		"comm payroll", "comm "+a.standInCommand("payroll"),
	)
	for _, text := range []string{
		"a snapshot was asked for",
		"node-17 asked for this end",
		"counter rx_dropped.nic of rail7 rose from 1 to 2",
		"counter sq_num_to of rail7:2 rose from 1 to 2",
		`a frame matched "gid 192.0.2.1 and comm payroll": 192.0.2.1 -> fe80::2 QP 0x12 RC_ACK PSN 7 RNR NAK`,
		`a frame matched "pfc": a pause frame from 00:00:5e:00:53:01`,
		"event stall: LID 5 -> LID 703 QP 0x12 RC_SEND_ONLY PSN 7",
		"event stall: 192.0.2.1 -> fe80::2 CM REQ",
		"event cm-reject: 192.0.2.1 -> fe80::2 reject: invalid service id (no listener)",
		"event latency: 192.0.2.1 -> fe80::2 went from 12 us to 1.5 ms at 04:39:38.120 UTC",
		"event link: the link of rail7:1 went down",
		"event qp-error: QP 0x21 of rail7 (pay) to (roll, pid 33, rank 2) to fe80::2 QP 0x12 entered the error state on an access error",
		"event qp-error: a QP failed, by a fatal counter, and QP 0x21 of rail7 to 192.0.2.1 was closed at that time",
	} {
		if got := a.trigger(capfile.Trigger{Text: text}).Text; got != standIns.Replace(text) {
			t.Errorf("%s\nbecame\n%s", text, got)
		}
		for i := range len(text) + 1 {
			if got := a.trigger(capfile.Trigger{Text: text[:i] + private + text[i:]}).Text; strings.Contains(got, "payroll") || strings.Contains(got, "198.51") {
				t.Fatalf("%s is left", got)
			}
		}
	}
	// The last address was cut, and would be another.
	if got := a.trigger(capfile.Trigger{Text: `a frame matched "gid 192.0.2.1..."`}).Text; !strings.Contains(got, withheld) || a.filtersByOwner {
		t.Errorf("got %s", got)
	}
}

func TestARewrittenFilterSelectsTheSameFrames(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(400) {
		r, a := rand.New(rand.NewPCG(seed, 3)), New(keyOf(seed))
		text, qps := filtertest.Filter(r), filtertest.QPs(r)
		if seed%2 == 0 && text != "" {
			text = "(" + text + ") " + []string{"and", "or", "and not"}[r.IntN(3)] + " " + filtertest.OwnerTest(r)
		}
		rewritten := a.filter(text)
		after, err := filter.Parse(rewritten)
		if err != nil {
			t.Fatalf("%s became %s: %v", text, rewritten, err)
		}
		before, _ := must(filter.Parse(text)).Bind(qps)
		after, _ = after.Bind(each(qps, a.qp))
		frames := roce.Readdresser{Map: a}
		for range 40 {
			var p, q roce.Packet
			if frame := filtertest.Frame(r); p.Parse(frame) {
				frame, _ = frames.Readdress(packet.LinkEthernet, frame)
				if outcomes[before.Match(&p)]++; !q.Parse(frame) || before.Match(&p) != after.Match(&q) || before.MatchesPauses() != after.MatchesPauses() {
					t.Fatalf("%s\nbecame\n%s\nwhich differs for %s -> %s", text, rewritten, p.Src, p.Dst)
				}
			}
		}
	}
	if outcomes[true] < 1000 || outcomes[false] < 1000 {
		t.Errorf("the outcomes are %v", outcomes)
	}
}

func TestAFilterThatCannotBeRewrittenIsWithheld(t *testing.T) {
	a := New(keyOf(1))
	for _, text := range []string{"ether host payroll", "qpn @/payroll", "pid 1-100000"} {
		got := a.filter(text)
		if _, err := filter.Parse(got); err == nil || strings.Contains(got, "payroll") || got == a.filter(text+"0") || (got[0] == '@') != strings.Contains(text, "@") {
			t.Errorf("%s became %s", text, got)
		}
	}
}
