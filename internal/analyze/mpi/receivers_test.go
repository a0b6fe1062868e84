package mpi

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

func TestReceiversAreNamedOnlyOnEvidence(t *testing.T) {
	send := func(communicator uint32, from Rank, src, dst uint16) Route {
		return Route{Communicator: communicator, From: from, To: UnknownRank, Src: flow.LIDAddr(src), Dst: flow.LIDAddr(dst), qpn: uint32(src)}
	}
	// ownedAt gives the process at host 1 its connections with hosts 2 and 3.
	ownedAt := func(owner packet.Owner) (connections []*conn.Connection) {
		for _, peer := range []uint16{2, 3} {
			connections = append(connections, &conn.Connection{Ends: [2]conn.End{
				{Address: flow.LIDAddr(1), QPN: new(uint32(peer)), Owner: &owner}, {Address: flow.LIDAddr(peer), QPN: new(uint32(1))}}})
		}
		return connections
	}
	launched := ownedAt(packet.Owner{PID: 7, Job: packet.Job{Launcher: "mpi", Rank: 4}})
	for name, c := range map[string]struct {
		routes      []Route
		connections []*conn.Connection
		want        string
	}{
		"a whole ring":          {[]Route{send(0, 0, 1, 2), send(0, 1, 2, 3), send(0, 2, 3, 1)}, nil, "0>1 1>2 2>0"},
		"one host's part":       {[]Route{send(0, 0, 1, 2), send(0, 2, 3, 1)}, nil, "0>1 2>0"},
		"part of a larger ring": {[]Route{send(0, 0, 1, 2), send(0, 3, 3, 1)}, nil, "0>? 3>?"},
		"two silent hosts":      {[]Route{send(0, 0, 1, 2), send(0, 2, 3, 4)}, nil, "0>? 2>?"},
		"two ranks a host":      {[]Route{send(0, 1, 1, 2), send(0, 3, 2, 1)}, nil, "1>? 3>?"},
		"ranks dealt in turn":   {[]Route{send(0, 0, 1, 2), send(0, 1, 2, 1), send(0, 2, 1, 2), send(0, 3, 2, 1)}, nil, "0>? 1>? 2>? 3>?"},
		"the launcher's rank":   {[]Route{send(0, 3, 3, 1)}, launched, "3>4"},
		"another communicator":  {[]Route{send(5, 3, 3, 1)}, launched, "3>?"},
		"the process sent too":  {[]Route{send(5, 3, 3, 1), send(5, 1, 1, 2)}, launched, "3>1 1>?"},
		"another launcher":      {[]Route{send(0, 3, 3, 1)}, ownedAt(packet.Owner{PID: 7, Job: packet.Job{Launcher: "torch"}}), "3>?"},
	} {
		d := New()
		for _, route := range c.routes {
			d.certain.addPair(Pair{Route: route, Messages: 1, Bytes: uint64(100 - len(d.certain.pairs))})
		}
		var got []string
		for _, p := range d.Finish(c.connections).Pairs {
			got = append(got, fmt.Sprintf("%s>%s", p.From, p.To))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %s", name, got, c.want)
		}
	}
}
