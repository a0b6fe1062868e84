//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	crowdConnections, crowdRounds = 1_000_000, 4
	crowdMemoryKiB                = 512 << 10
	stallTransmissions            = 8
)

// crowd is a million connections that are all alive from start to end, and one more that stalls.
type crowd struct {
	name string
	// samePSNs starts every connection at PSN 0, and ownHosts gives each its own address.
	samePSNs, ownHosts bool
}

// crowdTargets measures the memory of analyze, and checks its count of connections and its verdict.
func (s *setup) crowdTargets(ctx context.Context) (targets []target, err error) {
	for _, c := range []crowd{{name: "two hosts"}, {name: "equal PSNs", samePSNs: true}, {name: "a host each", ownHosts: true}} {
		var out bytes.Buffer
		peaks, err := s.streamedPeaks(ctx, [][]string{{"analyze", "--json", "-"}}, &out, c.write)
		if err != nil {
			return nil, err
		}
		var report struct {
			Verdict     string
			Findings    []struct{}
			Connections []struct{}
			Omitted     int `json:"omitted_connections"`
		}
		if err := json.Unmarshal(out.Bytes(), &report); err != nil {
			return nil, err
		}
		if n := len(report.Connections) + report.Omitted; n != crowdConnections+1 || len(report.Findings) != 1 ||
			!strings.Contains(report.Verdict, fmt.Sprintf("sent %d times", stallTransmissions)) {
			return nil, fmt.Errorf("%s: analyze found %d connections and %d findings: %s", c.name, n, len(report.Findings), report.Verdict)
		}
		targets = append(targets, target{name: "analyze memory, a million connections / 512 MiB: " + c.name, measured: peaks[0], reference: crowdMemoryKiB, unit: "KiB", limit: 1})
	}
	return targets, nil
}

func (c crowd) write(out io.Writer) error {
	w, err := capfile.NewWriter(out, capfile.Pcapng, capfile.Header{Interfaces: []packet.Interface{{Name: "sim0", Link: packet.LinkEthernet}}})
	if err != nil {
		return err
	}
	server, frames := roce.GIDFrom(netip.MustParseAddr("2001:db8::1")), []packet.Frame{{Time: time.Now().UnixNano()}}
	send := func(connection int, op roce.Opcode, psn uint32) {
		b := roce.Builder{Src: roce.GIDFrom(netip.MustParseAddr("2001:db8:1::")), Dst: server, Opcode: op, QPN: uint32(0x100 + connection), PSN: psn & flow.PSNMask}
		if c.ownHosts {
			b.Src[13], b.Src[14], b.Src[15] = byte(connection>>16), byte(connection>>8), byte(connection)
		}
		if op == roce.OpAck {
			b.Src, b.Dst, b.QPN = b.Dst, b.Src, b.QPN+1<<22
		}
		f := &frames[0]
		f.Data = b.Append(f.Data[:0])
		f.Time, f.Length = f.Time+int64(time.Microsecond), uint32(len(f.Data))
		w.WriteFrames(frames)
	}
	for round := range uint32(crowdRounds) {
		random := rand.New(rand.NewPCG(1, 1))
		for i := range crowdConnections {
			if i%(crowdConnections*crowdRounds/stallTransmissions) == 0 {
				send(crowdConnections, roce.OpSendOnly, 1<<23)
			}
			psn := round
			if !c.samePSNs {
				psn += random.Uint32()
			}
			send(i, roce.OpSendOnly, psn)
			send(i, roce.OpAck, psn)
		}
	}
	return w.Close(time.Now(), []capfile.Counts{{Missed: packet.Exactly(0)}})
}
