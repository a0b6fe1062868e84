package read

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var plain = write(roce.V2, "192.0.2.1", "192.0.2.2")

func TestTimesAndCount(t *testing.T) {
	path := save(t, packet.LinkEthernet, plain, plain, plain, plain, plain)
	for args, want := range map[string]string{
		"--since|2025-03-02 00:00:00.000000000|--until|2025-03-02T00:00:01Z": "34",
		"--since|2025-03-02T01:00:01+01:00":                                  "45",
		"--since| 2025-03-01  19:00:01 -0500 EST":                            "45",
		"--since|2025/3/2 0:00:01 utc":                                       "45",
		"--since|2025-03-02|-c|2":                                            "34",
		"--since|23:59:59|--until|00:00":                                     "23",
		"--since|23:00|--until|+1.5s":                                        "12",
		"--since|3|--until|9999-01-01":                                       "45",
		"--since|@1740873601.5":                                              "5",
		"--until|1740873598":                                                 "1",
	} {
		got := ""
		for _, l := range lines(t, append(strings.Split(args, "|"), path)...) {
			got += fmt.Sprint(l.Frame)
		}
		if got != want {
			t.Errorf("%s selects frames %s, want %s", args, got, want)
		}
	}
	cmd := command(t, path, "--since", "2025-03-02 09:00:02")
	cmd.Env = append(cmd.Env, "TZ=Asia/Tokyo")
	if r := finish(t, cmd); !strings.HasPrefix(r.out, "5 2025-03-02 09:00:02.000000000 v2 192.0.2.1 > 192.0.2.2 RC_WRITE_ONLY qpn 0x12 psn 7 ") {
		t.Errorf("in Tokyo: %+v", r)
	}
}

func TestSelectionGetsItsHandshakes(t *testing.T) {
	var mirrored [][]byte
	for _, frame := range testenv.Frames(t, softRoCE(t, "12-nvmeof.pcap")) {
		mirrored = append(mirrored, wrappings[2].around(wrappings[8].around(frame, true), true))
	}
	for _, in := range []string{softRoCE(t, "12-nvmeof.pcap"), save(t, packet.LinkEthernet, mirrored...)} {
		out, again := filepath.Join(t.TempDir(), "out"), filepath.Join(t.TempDir(), "again")
		read(t, in, "-f", "not cm", "-c", "20", "-w", out)
		if testenv.Tshark(t, "-r", out, "-Y", "nvme-rdma && !infiniband.mad") == "" {
			t.Errorf("tshark finds no NVMe in the selection of %s", in)
		}
		read(t, out, "-w", again)
		text := read(t, out).out
		if context := strings.Count(text, "[context]"); context < 2 || strings.Count(text, "\n") != 20+context || read(t, again).out != text {
			t.Errorf("the selection:\n%sand its copy:\n%s", text, read(t, again).out)
		}
		for _, flag := range []string{"--no-context", "--format=pcap"} {
			if read(t, out, "-w", again, flag); len(testenv.Frames(t, again)) != 20 {
				t.Errorf("with %s: %d frames", flag, len(testenv.Frames(t, again)))
			}
		}
	}
}

func TestHeadersOnlyLeavesThePayloadOut(t *testing.T) {
	in, out := softRoCE(t, "12-nvmeof.pcap"), filepath.Join(t.TempDir(), "out")
	read(t, in, "--headers-only", "-w", out)
	lengths := func(path, filter, field string) []string {
		return strings.Fields(testenv.Tshark(t, "-r", path, "-Y", filter, "-T", "fields", "-e", field))
	}
	const mostHeaders = 14 + 20 + 8 + 12 + 20
	if len(lengths(in, "infiniband && frame.len > 1000", "frame.len")) == 0 || len(lengths(out, fmt.Sprint("!infiniband.mad && frame.cap_len > ", mostHeaders), "frame.len")) != 0 {
		t.Error("payload is left")
	}
	if !slices.Equal(lengths(in, "udp.port == 4791", "frame.len"), lengths(out, "", "frame.len")) ||
		!slices.Equal(lengths(in, "infiniband.mad", "frame.cap_len"), lengths(out, "infiniband.mad", "frame.cap_len")) {
		t.Error("a length on the wire, or a CM message, has changed")
	}
}

func inspect(t *testing.T, path string) (info *capfile.Info, dropped []uint32) {
	reader := must(capfile.Open([]string{path}))
	for {
		r, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return reader.Info(), dropped
		} else if err != nil {
			t.Fatal(err)
		}
		dropped = append(dropped, r.Dropped)
	}
}

func TestSelectionKeepsTheRecord(t *testing.T) {
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	qp := packet.QP{Device: "mlx5_0", Port: 1, LQPN: 0x12, Type: "RC", State: "RTS", Owner: packet.Owner{PID: 42, Command: "fio"}}
	w := must(capfile.Create(in, capfile.Pcapng, capfile.Header{
		Interfaces: []packet.Interface{{Link: packet.LinkEthernet}}, Filter: "v1 or v2", Snap: 500, QPs: []packet.QP{qp},
	}))
	corrupt := write(roce.V1, "fe80::1", "fe80::2")
	corrupt[100] ^= 1
	w.WriteFrames([]packet.Frame{{Data: plain, Time: 1e9}, {Data: corrupt, Time: 2e9, Dropped: 3}})
	w.WriteCommented(&packet.Frame{Data: plain, Time: 3e9, Dropped: 4}, "look\x1b[2J")
	w.AddGap(packet.Gap{From: 4e9, To: 5e9, Reason: "queue full"})
	if err := w.Close(start, []capfile.Counts{{Matched: 12, Missed: packet.Exactly(10)}}); err != nil {
		t.Fatal(err)
	}
	r := read(t, in)
	for _, want := range []string{"dropped 3 frames before frame 2", "[bad ICRC]", `# look\x1b[2J`, "queue full", "lost 19 frames"} {
		if !strings.Contains(r.out+r.messages, want) {
			t.Errorf("no %q in %+v", want, r)
		}
	}
	read(t, in, "-f", "v2", "-w", out)
	info, dropped := inspect(t, out)
	if iface := info.Interfaces[0]; iface.Filter != "(v1 or v2) and (v2)" || iface.Snap != 500 || !slices.Equal(dropped, []uint32{0, 7}) ||
		info.Dropped != packet.Exactly(19) || len(info.Gaps) != 1 || len(info.QPs) != 1 || info.QPs[0].Owner != qp.Owner {
		t.Errorf("drops %v in %+v", dropped, info)
	}
	for _, args := range [][]string{{in, "-c", "1"}, {softRoCE(t, "01-rc-send.pcap")}} {
		read(t, append(args, "-w", out)...)
		if info, _ := inspect(t, out); info.Dropped.Known {
			t.Errorf("%q: unknown loss became %v", args, info.Dropped)
		}
	}
	if r := read(t, in, "-w", out+".pcap"); !strings.Contains(r.messages, "lost 19 frames, which a pcap file cannot record") {
		t.Errorf("to pcap: %+v", r)
	}
}

func TestNeverWritesOverAnInput(t *testing.T) {
	in, other := save(t, packet.LinkEthernet, plain), save(t, packet.LinkEthernet, plain)
	before := must(os.ReadFile(in))
	if err := errors.Join(os.Link(in, in+".hard"), os.Symlink(in, in+".soft")); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{
		{in, "-w", in}, {other, in, "-w", in + ".hard"}, {in + ".soft", "-w", in}, {"-", "-w", in + ".soft"}, {in, "-w", "-"}, {"-", "-w", "-"}, {in},
	} {
		file := must(os.OpenFile(in, os.O_RDWR|os.O_APPEND, 0))
		cmd := command(t, args...)
		cmd.Stdin, cmd.Stdout = file, file
		if r := finish(t, cmd); file.Close() != nil || r.status != 2 || !bytes.Equal(must(os.ReadFile(in)), before) {
			t.Fatalf("%q: %+v", args, r)
		}
	}
	if r := finish(t, command(t, other+".missing", "-w", in)); r.status != 1 || !bytes.Equal(must(os.ReadFile(in)), before) {
		t.Errorf("a missing input: %+v", r)
	}
}

func TestMessages(t *testing.T) {
	path := save(t, packet.LinkEthernet, plain)
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{nil, 2, "nothing to read"},
		{[]string{path, "-f", "pid 1"}, 2, "need a QP table"},
		{[]string{path, "--since", "teatime"}, 2, "not a time"},
		{[]string{path, "--json", "-w", "-"}, 2, "choose one"},
		{[]string{path, "-f", "cnp"}, 0, "none of the 1 RoCE frames"},
		{[]string{path, "--since", "2030-01-01"}, 0, "since 2030-01-01 00:00:00.000 UTC, and the input covers 2025-03-01 23:59:58.000 UTC"},
		{[]string{save(t, packet.LinkEthernet, make([]byte, 60))}, 0, "no RoCE frames among the 1"},
		{[]string{save(t, packet.LinkEthernet), "-w", path + ".out"}, 0, "no frames at all"},
	} {
		if r := finish(t, command(t, c.args...)); r.status != c.status || r.out != "" || !strings.Contains(r.messages, c.want) {
			t.Errorf("%q: %+v", c.args, r)
		}
	}
}

func TestPipes(t *testing.T) {
	file := must(os.ReadFile(save(t, packet.LinkEthernet, plain)))
	var messages strings.Builder
	cmd := command(t, "-")
	cmd.Stderr = &messages
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
	must(in.Write(file))
	if text, err := bufio.NewReader(out).ReadString('\n'); !strings.Contains(text, "psn 7") {
		t.Errorf("with the input still open: %q, %v", text, err)
	}
	for err := out.Close(); err == nil; { // until the command has noticed, and ended
		_, err = in.Write(file)
	}
	if err := cmd.Wait(); err != nil || messages.Len() > 0 {
		t.Errorf("after a closed pipe: %v, %q", err, messages.String())
	}
}
