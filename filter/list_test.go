package filter

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
)

func writeFile(t *testing.T, name, content string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestListFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, content := range []string{
		"18\n20-21\n", "\ufeff0x12\r\n20, 21", "# 5\n18 # 6\n\n\t20;21,\n", "QPN\r18\r20\r21\r",
		"\"qpn\"\n\"18\"\n\"20\"\n\"21\"\n", "[\n 18,\n 20, 21]", "rqpn 18\nrqpn 20\nrqpn 21\n", "DCI QP 0x12\nRC QP 0x14 wqe[0]: [rqpn 0x15 dlid=1 sl=0]\n",
		"\xff\xfe1\x008\x00\n\x002\x000\x00-\x002\x001\x00",
	} {
		writeFile(t, "list", content)
		checkSame(t, "(qpn @list,1)", "qpn 1,18,20,21")
	}
	for _, content := range []string{
		"\t\tGID[  0]:\t\tfe80::1, RoCE v1\r\n\t\tGID[  3]:\t\t::ffff:192.0.2.1, RoCE v2\r\n",
		" +- nvme0 rdma traddr=192.0.2.1,trsvcid=4420,src_addr=192.0.2.9 live\n\"traddr=fe80::1,trsvcid=4420\"\n",
		"trtype:  rdma\ntrsvcid: 4420\ntraddr:  192.0.2.1\ntrsvcid: 4420\ntraddr:  fe80::1\n",
	} {
		writeFile(t, "list", content)
		checkSame(t, "host @list", "gid 192.0.2.1,fe80::1")
	}
	writeFile(t, "a (b), c", "192.0.2.0/24\nfe80::1\n")
	for _, value := range []string{`@"a (b), c"`, `@'a (b), c'`, `"@a (b), c"`} {
		checkSame(t, "src gid "+value+" and v2", "src gid 192.0.2.0/24,fe80::1 and v2")
	}
}

func TestBadListFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, c := range []struct{ content, message string }{
		{"1\r\n\r\n2 1f\r\n", `list, line 3: the hex number "1f"`},
		{"", "list lists no QPNs"},
		{"qpn\n# 18\n", "list lists no QPNs"},
		{"@list\n", "not a valid QPN"},
		{`"1,234"`, "not a valid QPN"},
		{"\xd4\xc3\xb2\xa1\x02\x00\x04\x00", "not a text file"},
		{series(MaxQPNs+1, "%d", "\n"), "line 65537: more than the limit of 65,536"},
		{strings.Repeat("#", maxFileSize+1), "limit of 16 MiB"},
	} {
		writeFile(t, "list", c.content)
		checkRefused(t, "qpn @list", "@list", c.message)
	}
	writeFile(t, "list", "1"+strings.Repeat("#", maxFileSize/2))
	checkRefused(t, "qpn @list,@./list", "@./list", "together")
	if _, err := Parse("qpn @absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestCellsWithoutAValueAreNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	for content, want := range map[string]string{
		"qpn\n18\n#N/A\n20\n":                      "list, line 3: the cell #N/A is skipped: if QPNs are missing",
		"18,#N/A,20":                               "line 1: the cell #N/A is skipped:",
		"18;\"#REF!\";#DIV/0!;20":                  "the cell #REF! is",
		"18\r\n20\r\n#NAME?\r\n#WERT!":             "line 3: the cell #NAME? is skipped, as in 1 more line:",
		"qpn\n\n18\n\n\n20\n":                      "line 2: an empty cell is skipped, as in 2 more lines:",
		"\"18\"\n\"\"\n\"20\"\n":                   "line 2: an empty cell is skipped:",
		"18\t\t20":                                 "line 1: an empty cell is skipped:",
		"18 #n/a #¡REF! #Н/Д 20":                   "the cell #n/a is",
		"18, ,20":                                  "line 1: an empty cell is skipped:",
		"\n18,\n20,\n\n\n":                         "",
		"# a\n18\n\n#TODO! ask\n\n20 #N/A today\n": "",
	} {
		writeFile(t, "list", content)
		checkSame(t, "qpn @list", "qpn 18,20")
		f, _ := Parse("qpn @list")
		if got := strings.Join(f.Warnings(), "\n"); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%q: got the warning %q, want %q", content, got, want)
		}
	}
}
