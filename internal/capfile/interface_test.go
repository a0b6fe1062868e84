package capfile

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestPcapTakesNoSecondLinkType(t *testing.T) {
	w, err := NewWriter(io.Discard, Pcap, Header{Interfaces: []packet.Interface{{Link: packet.LinkEthernet}}})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := w.AddInterface(packet.Interface{Link: packet.LinkERF}, "", 0); err == nil || !strings.Contains(err.Error(), "1 and 197: use --format pcapng") {
		t.Errorf("got %v", err)
	}
	if index, err := w.AddInterface(packet.Interface{Link: packet.LinkEthernet}, "", 0); index != 1 || err != nil {
		t.Errorf("got %d, %v", index, err)
	}
}

func TestAnInterfaceThatWasNotWrittenIsNotAdded(t *testing.T) {
	in, out := io.Pipe()
	go func() {
		_, _ = in.Read(make([]byte, 4096)) // the header
		_ = in.Close()
	}()
	w, err := NewWriter(out, Pcapng, Header{Interfaces: []packet.Interface{{Link: packet.LinkEthernet}}})
	if err != nil {
		t.Fatal(err)
	}
	_, err = w.AddInterface(packet.Interface{Link: packet.LinkERF}, "", 0)
	if !errors.Is(err, io.ErrClosedPipe) || !errors.Is(w.Err(), io.ErrClosedPipe) || len(w.Interfaces()) != 1 {
		t.Errorf("got %v and %v, with %d interfaces", err, w.Err(), len(w.Interfaces()))
	}
}
