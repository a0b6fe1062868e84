package analyze

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// alarmsOf has a pattern for the sorted alarms of each recording with a fault, each as "SEVERITY KIND QPN:PSN;".
// They follow from what was done, which testdata/softroce/README.md tells. The other recordings must have none.
var alarmsOf = map[string]string{
	"06a-loss-seqnak":                       `warning loss \d+:4106;warning loss \d+:4143;warning loss \d+:4188;`,
	"06a-loss-seqnak.responder-view":        `warning loss \d+:4106;warning loss \d+:4143;warning loss \d+:4188;`,
	"07-rnr-exceeded":                       `error rnr \d+:4099;`,
	"08-blackhole":                          `error stall \d+:4101;`,
	"09-remote-access":                      `error remote-access \d+:4099;`,
	"10-cm-reject":                          `error cm-reject [^;]*;`,
	"15-lost-acks":                          `warning loss 17:1003;warning loss 17:1008;`,
	"15-lost-acks.responder-view":           `warning loss 17:1003;warning loss 17:1008;`,
	"16-lost-read-responses":                `warning loss 18:2005;warning loss 18:2023;`,
	"16-lost-read-responses.responder-view": `warning loss 18:2005;warning loss 18:2023;`,
	// Six NAKs, whose episodes overlap.
	"17-reordering":                `warning loss 19:3024;(warning loss 19:30(29|36|40|48|52);){1,5}`,
	"17-reordering.responder-view": `warning loss 19:3024;(warning loss 19:30(29|36|40|48|52);){1,5}`,
	"18-mtu-black-hole":            `error mtu 20:4000;(error stall 20:4000;)?`,
	// The responder never sees a large frame, only that 4000 never comes.
	"18-mtu-black-hole.responder-view": `error (mtu|stall) 20:4000;`,
	// A time-out goes back to the start of the message, so the requester cannot tell 18011 from 18010.
	"20-many-qps-loss":                manyQPsLoss,
	"20-many-qps-loss.responder-view": manyQPsLoss,
	"21-answers-black-hole":           `error stall 69:7004;`,
	// Here each try is answered, and nothing shows that the requester gave up.
	"21-answers-black-hole.responder-view": `(warning loss|error stall) 69:7004;`,
	"22-read-bad-key":                      `error remote-access 70:8003;`,
	"23-no-receives":                       `error rnr 71:9000;`,
}

const manyQPsLoss = `warning loss 50:11000;warning loss 53:14006;warning loss 56:17007;warning loss 57:1801[01];warning loss 63:24003;`

// report is the promised JSON, declared apart from the product's types so that a renamed field fails.
type report struct {
	Schema         int     `json:"schema"`
	Frames         int     `json:"frames"`
	RoCEFrames     int     `json:"roce_frames"`
	CaptureDropped *uint64 `json:"capture_dropped"`
	Connections    []struct {
		Ends [2]struct {
			QPN uint32 `json:"qpn"`
		} `json:"ends"`
	} `json:"connections"`
	Verdict  string            `json:"verdict"`
	Findings []reportedFinding `json:"findings"`
	Groups   []reportedFinding `json:"groups"`
	Lost     []flowPSN         `json:"lost"`
}

type reportedFinding struct {
	flowPSN
	Kind     string   `json:"kind"`
	Severity string   `json:"severity"`
	Cause    string   `json:"cause"`
	RuledOut []string `json:"ruled_out"`
	Summary  string   `json:"summary"`
	Advice   string   `json:"advice"`
	Frames   []int    `json:"frames"`
	Earlier  bool     `json:"earlier"`
}

type flowPSN struct {
	Src string `json:"src"`
	Dst string `json:"dst"`
	QPN uint32 `json:"qpn"`
	PSN uint32 `json:"psn"`
}

func analyzeFiles(t *testing.T, binary string, args ...string) (r report) {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), binary, append([]string{"analyze", "--json"}, args...)...)
	command.Stderr = &stderr
	out, err := command.Output()
	if err == nil {
		err = json.Unmarshal(out, &r)
	}
	if err != nil {
		t.Fatalf("%v: %v: %s", command.Args, err, stderr.String())
	}
	return r
}

func recording(t *testing.T, name string) string {
	return filepath.Join(testenv.RepoDir(t), "testdata", "softroce", name+".pcap")
}

func TestRecordedFaults(t *testing.T) {
	binary := testenv.Binary(t)
	for name := range alarmsOf {
		if !slices.Contains(testenv.SoftRoCE(t), recording(t, name)) {
			t.Errorf("there is no recording %s", name)
		}
	}
	for _, path := range testenv.SoftRoCE(t) {
		name := strings.TrimSuffix(filepath.Base(path), ".pcap")
		frames := len(testenv.Frames(t, path))
		t.Run(name, func(t *testing.T) { checkReport(t, analyzeFiles(t, binary, path), frames, alarmsOf[name]) })
		t.Run(name+"/headers", func(t *testing.T) {
			checkReport(t, analyzeFiles(t, binary, cutToHeaders(t, path)), frames, alarmsOf[name])
		})
	}
}

func checkReport(t *testing.T, r report, frames int, want string) {
	t.Helper()
	if r.Schema != 1 || r.Frames != frames || r.RoCEFrames == 0 || r.CaptureDropped != nil {
		t.Errorf("schema %d, %d frames of %d, %d RoCE, dropped %v", r.Schema, r.Frames, frames, r.RoCEFrames, r.CaptureDropped)
	}
	var got, summaries []string
	for _, f := range r.Findings {
		if f.Severity == "info" {
			continue
		}
		got, summaries = append(got, fmt.Sprintf("%s %s %d:%d;", f.Severity, f.Kind, f.QPN, f.PSN)), append(summaries, f.Summary)
		if f.Src != "192.0.2.1" || f.Dst != "192.0.2.2" || f.Summary == "" || f.Advice == "" ||
			len(f.Frames) == 0 || slices.Min(f.Frames) < 1 || slices.Max(f.Frames) > frames {
			t.Errorf("a finding lacks the requester's flow, its words or its frames: %+v", f)
		}
	}
	slices.Sort(got)
	if !regexp.MustCompile("^" + want + "$").MatchString(strings.Join(got, "")) {
		t.Errorf("got %q, want %q\n%s", got, want, strings.Join(summaries, "\n"))
	}
}

func cutToHeaders(t *testing.T, path string) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	in, err := os.Open(path)
	must(err)
	defer func() { must(in.Close()) }()
	reader, err := pcapgo.NewReader(in)
	must(err)
	out, err := os.Create(filepath.Join(t.TempDir(), "headers.pcap"))
	must(err)
	defer func() { must(out.Close()) }()
	writer := pcapgo.NewWriterNanos(out)
	must(writer.WriteFileHeader(65535, layers.LinkTypeEthernet))
	for {
		data, info, err := reader.ReadPacketData()
		if err != nil { // checkReport counts the frames
			return out.Name()
		}
		if p := new(roce.Packet); p.Parse(data) && !p.IsCM() {
			info.CaptureLength = p.HeaderEnd()
		}
		must(writer.WritePacket(info, data[:info.CaptureLength]))
	}
}

// Soft-RoCE numbered both ends of each connection alike, which shows a wrong pair.
func TestManyQPsArePaired(t *testing.T) {
	for _, name := range []string{"19-many-qps", "20-many-qps-loss", "20-many-qps-loss.responder-view"} {
		r := analyzeFiles(t, testenv.Binary(t), recording(t, name))
		if len(r.Connections) != 24 {
			t.Errorf("%s: %d connections, not 24", name, len(r.Connections))
		}
		for _, c := range r.Connections {
			if c.Ends[0] != c.Ends[1] {
				t.Errorf("%s: paired %v", name, c.Ends)
			}
		}
	}
}

func TestPeerNamesWhatTheSwitchDropped(t *testing.T) {
	request := func(qpn, psn uint32) flowPSN { return flowPSN{"192.0.2.1", "192.0.2.2", qpn, psn} }
	answer := func(qpn, psn uint32) flowPSN { return flowPSN{"192.0.2.2", "192.0.2.1", qpn, psn} }
	binary := testenv.Binary(t)
	for name, want := range map[string][]flowPSN{
		"15-lost-acks":           {answer(17, 1003), answer(17, 1008)},
		"16-lost-read-responses": {answer(18, 2005), answer(18, 2023)},
		"17-reordering":          nil,
		"18-mtu-black-hole":      slices.Repeat([]flowPSN{request(20, 4000)}, 7),
		"20-many-qps-loss":       {request(50, 11000), request(53, 14006), request(56, 17007), request(57, 18011), request(63, 24003)},
		// The fifth ACK left after the last frame of the requester's file, which does not say when its capture ended.
		"21-answers-black-hole": slices.Repeat([]flowPSN{answer(69, 7004)}, 4),
	} {
		requester, responder := recording(t, name), recording(t, name+".responder-view")
		for _, views := range [][2]string{{requester, responder}, {responder, requester}} {
			got := analyzeFiles(t, binary, views[0], "--peer", views[1]).Lost
			slices.SortFunc(got, func(a, b flowPSN) int { return int(a.PSN) - int(b.PSN) })
			if !slices.Equal(got, want) {
				t.Errorf("%s: lost %v, want %v", filepath.Base(views[0]), got, want)
			}
		}
	}
}
