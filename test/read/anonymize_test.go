package read

import (
	"bytes"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// keyFile makes the stand-ins the same in every run, so that none can equal a real address by chance.
func keyFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "key")
	must(0, os.WriteFile(path, []byte("000102030405060708090a0b0c0d0e0f\n"), 0o600))
	return path
}

// everyCapture joins the project's captures, those in the folders that ROCECAP_CAPTURES names, and frames in every wrapper.
func everyCapture(t *testing.T) string {
	var paths []string
	for _, folder := range append(filepath.SplitList(os.Getenv("ROCECAP_CAPTURES")), filepath.Join(testenv.RepoDir(t), "testdata")) {
		must(0, filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(strings.TrimSuffix(path, "ng"), ".pcap") {
				paths = append(paths, path)
			}
			return err
		}))
	}
	var wrapped [][]byte
	for _, frame := range mark.Frames() {
		for i := 0; i < 2*len(wrappings) && len(frame) > 300 && len(wrapped) < 400; i++ {
			wrapped = append(wrapped, wrappings[i/2].around(frame, i%2 == 0), disguises["wrapped"].make(i, frame))
		}
	}
	return joined(t, append(paths, save(t, packet.LinkEthernet, slices.DeleteFunc(wrapped, func(frame []byte) bool {
		return !new(roce.Packet).ParseWrapped(packet.LinkEthernet, frame)
	})...)))
}

// dissected is what tshark finds in a file. The last two have numbers of frames.
type dissected struct {
	addresses          map[string]bool
	malformed, badSums []string
}

func dissect(t *testing.T, path string) dissected {
	args := []string{"-n", "-r", path, "-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE", "-T", "fields"}
	for name := range strings.FieldsSeq("frame.number _ws.malformed ip.checksum.status udp.checksum.status gre.checksum.status " +
		"eth.src eth.dst sll.src.eth ip.src ip.dst ipv6.src ipv6.dst infiniband.grh.sgid infiniband.grh.dgid " +
		"infiniband.cm.req.localcaguid infiniband.cm.rep.localcaguid infiniband.cm.req.prim_localgid infiniband.cm.req.prim_remotegid " +
		"infiniband.cm.req.prim_localgid_ipv4 infiniband.cm.req.prim_remotegid_ipv4 infiniband.cm.req.ip_cm.sip4 infiniband.cm.req.ip_cm.dip4 " +
		"infiniband.cm.req.ip_cm.sip6 infiniband.cm.req.ip_cm.dip6") {
		args = append(args, "-e", name)
	}
	d := dissected{addresses: map[string]bool{}}
	for row := range strings.Lines(testenv.Tshark(t, args...)) {
		fields := strings.Split(row, "\t")
		if fields[1] != "" {
			d.malformed = append(d.malformed, fields[0])
		}
		if strings.ContainsAny(strings.Join(fields[2:5], ""), "04") { // bad or illegal
			d.badSums = append(d.badSums, fields[0])
		}
		for address := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(fields[5:], " "), ",", " ")) {
			d.addresses[address] = true
		}
	}
	return d
}

// forms returns the ways in which a file could hold an address that tshark has printed, or none if it is the same at every site.
func forms(text string) [][]byte {
	var raw []byte
	if ip, err := netip.ParseAddr(text); err == nil && !ip.Unmap().IsUnspecified() {
		raw, text = ip.Unmap().AsSlice(), ip.Unmap().String()
	} else if mac, err := net.ParseMAC(text); err == nil && text != "ff:ff:ff:ff:ff:ff" && text != "01:80:c2:00:00:01" {
		raw = mac
	} else if guid, ok := strings.CutPrefix(text, "0x"); ok {
		raw = unhex(guid)
	}
	switch zeros := bytes.Count(raw, []byte{0}); {
	case zeros == len(raw):
		return nil
	case len(raw) < 16 && zeros >= len(raw)/2: // Such bytes are in any file.
		return [][]byte{[]byte(text)}
	}
	return [][]byte{raw, []byte(text), fmt.Appendf(nil, "%x", raw)}
}

func TestNothingOfTheSiteIsLeft(t *testing.T) {
	in, whole, out := everyCapture(t), filepath.Join(t.TempDir(), "whole"), filepath.Join(t.TempDir(), "out")
	read(t, in, "-f", "pfc or not pfc", "--no-context", "-w", whole)
	read(t, in, "--anonymize", "--key", keyFile(t), "--no-context", "-w", out)
	file, before, after := must(os.ReadFile(out)), dissect(t, whole), dissect(t, out)
	if len(after.addresses) < 25 || len(before.badSums) == 0 || len(after.badSums) > 0 {
		t.Errorf("%d addresses, and bad checksums in %d frames before and in %s after", len(after.addresses), len(before.badSums), after.badSums)
	}
	for _, number := range after.malformed {
		if !slices.Contains(before.malformed, number) {
			t.Errorf("frame %s has become malformed", number)
		}
	}
	for address := range before.addresses {
		for _, form := range forms(address) {
			if bytes.Contains(file, form) || after.addresses[address] {
				t.Errorf("%s is left, as %q", address, form)
			}
		}
	}
	named := regexp.MustCompile(`\b(?:device|port|of|comm|cgroup|launcher|note|id|gid|peer_gid|local|peer)="?([^\s"\x00]{4,})|(pid[= ]\d+)|(nqn\.|Linux|Mergecap)`)
	names := map[string]bool{}
	for _, match := range named.FindAllSubmatch(must(os.ReadFile(in)), -1) {
		names[string(slices.Concat(match[1:]...))] = true
	}
	for name := range names {
		if bytes.Contains(file, []byte(name)) {
			t.Errorf("%q is left", name)
		}
	}
	if !names["requester"] || !names["rxe0"] || !names["nqn."] || !names["pid=493"] {
		t.Errorf("the names are %v", names)
	}
}

func TestTheMappingLeadsBack(t *testing.T) {
	dir, in := t.TempDir(), softRoCE(t, "14-rping-cm.pcap")
	key, mapping := filepath.Join(dir, "key"), filepath.Join(dir, "mapping")
	decoded := func(path string) string { // The private data has the addresses again, in hex.
		return regexp.MustCompile(`"private_data":"\w*"`).ReplaceAllString(read(t, path, "--json").out, "")
	}
	// The last has the handshake only as context.
	for i, flags := range [][]string{{"--format=pcap"}, nil, {"-f", "not cm"}} {
		out := filepath.Join(dir, strconv.Itoa(i))
		if r := read(t, append(flags, in, "--anonymize", "--key", key, "--mapping", mapping, "-w", out)...); strings.Contains(r.messages, "created the key") != (i == 0) {
			t.Errorf("run %d says %q", i, r.messages)
		}
		var pairs []string
		for row := range strings.Lines(string(must(os.ReadFile(mapping)))) {
			pairs = append(pairs, strings.Fields(row)[1:3]...)
		}
		got, want := decoded(out), decoded(shared(t, in, flags...))
		if strings.Contains(got, "192.0.2.") || strings.NewReplacer(pairs...).Replace(got) != want || !strings.Contains(got, "src_ip") {
			t.Errorf("with %q the file starts\n%.1500s\nand the mapping is %q", flags, got, pairs)
		}
	}
	for _, path := range []string{key, mapping} {
		if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
			t.Errorf("%s has the mode %s", path, mode)
		}
	}

	again := func(flags ...string) result { return read(t, append(flags, in, "--anonymize", "-w", "-")...) }
	must(0, os.WriteFile(key, fmt.Appendf(nil, "\ufeff%s\r\n", bytes.TrimSpace(must(os.ReadFile(key)))), 0o600))
	if again("--key", key).out != string(must(os.ReadFile(filepath.Join(dir, "1")))) {
		t.Error("the key gives another file after it has been through Windows")
	}
	if a, b := again(), again(); a.out == b.out || !strings.Contains(a.messages, "192.0.2.1\n") {
		t.Errorf("two runs without a key agree, or do not tell their mapping: %s", a.messages)
	}
}

func TestTheMappingLeavesALogOnStdoutWhole(t *testing.T) {
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	must(log.WriteString("earlier\n"))
	cmd := command(t, save(t, packet.LinkEthernet, plain), "--anonymize", "--mapping", "/dev/stdout", "-w", os.DevNull)
	cmd.Stdout = log
	if r := finish(t, cmd); r.status != 0 || log.Close() != nil || !bytes.HasPrefix(must(os.ReadFile(log.Name())), []byte("earlier\nKIND")) {
		t.Errorf("%+v, and the log has %q", r, must(os.ReadFile(log.Name())))
	}
}

func TestAnonymizeKeepsPausesAndCountsOnlyWhatIsSelected(t *testing.T) {
	pause, out := roce.PauseOf(roce.MAC{0, 0, 0x5e, 0, 0x53, 3}, 3, 100), filepath.Join(t.TempDir(), "out")
	read(t, save(t, packet.LinkEthernet, pause.Append(nil), plain, plain), "--anonymize", "-c", "1", "-w", out)
	if got := lines(t, out, "-f", "pfc or not pfc"); len(got) != 2 || got[0].Src == pause.Src.String() || got[1].QPN != 0x12 {
		t.Errorf("the file has %+v", got)
	}
}

func TestAnonymizeRefusesToLoseAFile(t *testing.T) {
	in, key := save(t, packet.LinkEthernet, plain), keyFile(t)
	t.Chdir(t.TempDir())
	must(0, os.WriteFile("short", []byte("secret\n"), 0o600))
	must(0, os.Symlink(key, "alias"))
	must(0, os.Symlink("new", "dangling"))
	kept := string(must(os.ReadFile(in))) + string(must(os.ReadFile(key)))
	for flags, problem := range map[string]string{
		"--anonymize":                                     "add -w FILE",
		"--key unmade -w out":                             "add --anonymize",
		"--headers-only --mapping m -w out":               "add --anonymize",
		"--anonymize --key= -w out":                       "needs the name of a file",
		"--anonymize --key short -w out":                  "has 6 characters",
		"--anonymize --key . -w out":                      "cannot read the key file",
		"--anonymize --key no/key -w out":                 "cannot create the key file",
		"--anonymize --key unmade -w ./unmade":            "name the same file",
		"--anonymize --key unmade -w out -f nonsense":     "bad filter",
		"--anonymize --key new -w dangling":               "name the same file",
		"--anonymize -w alias --key " + key:               "name the same file",
		"--anonymize -w out --mapping alias --key " + key: "would destroy the key",
		"--anonymize -w out --mapping no/mapping":         "cannot write the mapping",
		"--anonymize -w out --mapping " + in:              "names the input",
	} {
		r := finish(t, command(t, append(strings.Fields(flags), in)...))
		if r.status != 2 || !strings.Contains(r.messages, problem) {
			t.Errorf("%s: %+v", flags, r)
		}
	}
	if made := append(must(filepath.Glob("out")), must(filepath.Glob("unmade"))...); len(made) > 0 || string(must(os.ReadFile(in)))+string(must(os.ReadFile(key))) != kept {
		t.Errorf("a file was changed, or %q was made", made)
	}
}
