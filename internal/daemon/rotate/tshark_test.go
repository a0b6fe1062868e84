package rotate

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

func TestTsharkDecodesNVMeInALaterFile(t *testing.T) {
	frames := testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata", "softroce", "12-nvmeof.pcap"))
	r := newRig(t, t.TempDir(), 1<<30, Options{Header: header})
	for i, data := range frames {
		if i == len(frames)*3/4 {
			r.SetHeader(header, config.Record{RotateSize: 1 << 30})
		}
		r.add(packet.Frame{Data: data, Filters: 1})
	}
	later := r.audit()[1].path
	if decoded := testenv.Tshark(t, "-r", later, "-Y", "nvme.cmd.opc || nvme.cqe.cid"); strings.TrimSpace(decoded) == "" {
		t.Error("tshark finds no NVMe command in the second file")
	}
}
