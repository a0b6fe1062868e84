package daemon

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/roce"
)

// sendTurn gives each of many connections a request and its ACK, and returns the number of frames.
func (w wire) sendTurn(connections, turn int) int {
	var frames [][]byte
	for n := range connections {
		qpn, psn := uint32(0x1000+2*n), (n*151+turn)%(1<<24)
		frames = append(frames, request(qpn, psn, 0), answer(qpn, psn, roce.SyndromeACK))
	}
	w.send(frames...)
	return len(frames)
}

func TestTheDefaultRecorderFindsAStallAmong100000Connections(t *testing.T) {
	const connections, good, retries = 100_000, 10, 7
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {before: 10m, after: 10ms}, triggers: [{event: stall}]}]`).start().ready(1)
	w.send(append(exchanges(mainQP, 0, good, 64), request(mainQP, good, 64))...)
	sent := 2*good + 1
	// Every other connection has a turn before each of the retries that make the stall. The rest follow at once.
	for try := range retries {
		if try < 3 {
			sent += w.sendTurn(connections, try)
		}
		w.send(request(mainQP, good, 64))
		sent++
		d.untilMatched("all", sent)
	}
	i := d.incident("all", 1)
	i.firedBy(t, "event", "stall")
	if stall := i.found(t, "stall"); stall.QPN != mainQP || stall.PSN != good || strings.Contains(i.Verdict, "forgotten") {
		t.Errorf("the verdict is %q", i.Verdict)
	}
	if p := d.untilMatched("all", sent); p.Dropped != 0 || !strings.Contains(string(d.ask("status")), "flows 200002,") {
		t.Errorf("the status is %s", d.ask("status"))
	}
}

func TestWhatTheRecorderForgotIsInTheStatusAndTheVerdict(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 1MiB, before: 10m, after: 10ms}}]`).start().ready(1)
	sent := w.sendTurn(100, 0)
	d.untilMatched("all", sent)
	if i := d.snapshot("all"); !strings.HasPrefix(i.Verdict, "info: ") || strings.Contains(string(d.ask("status")), "forgotten") {
		t.Errorf("with room to spare, the verdict is %q and the status %s", i.Verdict, d.ask("status"))
	}
	d.untilMatched("all", sent+w.sendTurn(2000, 1))

	var status struct {
		Policies []struct{ Forgotten struct{ Connections int } }
	}
	must(t, json.Unmarshal(d.ask("status", "--json"), &status))
	if status.Policies[0].Forgotten.Connections == 0 || !strings.Contains(string(d.ask("status")), "active connections: raise recorder.memory") {
		t.Errorf("the status is %+v, or %s", status, d.ask("status"))
	}
	text, err := os.ReadFile(strings.TrimSuffix(d.snapshot("all").capture, ".pcapng") + ".json")
	must(t, err)
	var doc struct {
		Verdict, Severity string
		Warnings          []string
	}
	must(t, json.Unmarshal(text, &doc))
	says := func(s string) bool { return strings.Contains(s, "may have missed a fault") }
	if doc.Severity != "warning" || !says(doc.Verdict) || strings.Contains(doc.Verdict, "no sign") || !slices.ContainsFunc(doc.Warnings, says) {
		t.Errorf("the incident is %+v", doc)
	}
}
