package ibdump

import (
	"bytes"
	"errors"
	"syscall"
	"testing"

	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// smallDisk fails once it holds room bytes.
type smallDisk struct {
	bytes.Buffer
	room int
}

func (d *smallDisk) Write(b []byte) (int, error) {
	n, _ := d.Buffer.Write(b[:min(len(b), d.room-d.Len())])
	if n < len(b) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

// fillDisk stores up to 100 copies of a frame, and returns how many count as written.
func fillDisk(t *testing.T, job Job, disk *smallDisk, frame packet.Frame) (uint64, error) {
	t.Helper()
	w, err := capfile.NewWriter(disk, capfile.Pcap, header(packet.Interface{Link: packet.LinkEthernet}))
	if err != nil {
		t.Fatal(err)
	}
	s := newStore(job, w)
	for i := 0; i < 100 && err == nil; i++ {
		_, err = s.add([]packet.Frame{frame})
	}
	err = s.close()
	written, _ := w.Written()
	return written, err
}

var everyStore = []Job{{}, {Memory: 16 << 20}, {WriterBuffer: 1}, {WriterBuffer: 1000}}

func TestAFullDiskIsReportedWithAnExactCount(t *testing.T) {
	for _, job := range everyStore {
		written, err := fillDisk(t, job, &smallDisk{room: 24 + 7*(16+84) + 50}, packet.Frame{Data: make([]byte, 84)})
		if written != 7 || !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%+v: %d written: %v", job, written, err)
		}
	}
}

func TestAGiantFrameIsCutToTheSnapLength(t *testing.T) {
	for _, job := range everyStore {
		disk := &smallDisk{room: 16 << 20}
		if written, err := fillDisk(t, job, disk, packet.Frame{Data: make([]byte, 70_000), Time: 5_123_456_789}); written != 100 || err != nil {
			t.Fatalf("%+v: %d written: %v", job, written, err)
		}
		reader, err := pcapgo.NewReader(disk)
		if err != nil {
			t.Fatal(err)
		}
		_, info, err := reader.ReadPacketData()
		if err != nil || info.CaptureLength != 65535 || info.Length != 70_000 || info.Timestamp.UnixNano() != 5_123_456_000 {
			t.Errorf("%+v: %+v: %v", job, info, err)
		}
	}
}
