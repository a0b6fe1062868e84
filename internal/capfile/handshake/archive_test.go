package handshake

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func dreq(id uint32) packet.Frame { return message(client, server, roce.CMDReq, id, id+100, 0) }

// teach gives the frames the times at, at+1 and so on.
func teach(a *Archive, at int64, frames ...packet.Frame) {
	var p roce.Packet
	for i, f := range frames {
		f.Time, f.Filters, f.Length = at+int64(i), 1, uint32(len(f.Data))
		p.ParseLink(packet.LinkEthernet, f.Data)
		a.Observe(&f, &p)
		clear(f.Data)
	}
}

func TestArchiveGivesReusedQPNsTheirOwnContext(t *testing.T) {
	a := NewArchive()
	teach(a, 30, req(3, 11), rep(3, 21)) // and then the clock is stepped back
	teach(a, 0, req(1, 10), rep(1, 20), rtu(1))
	teach(a, 10, req(2, 10), rep(2, 20), rtu(2))
	teach(a, 20, dreq(2))
	frames := a.Frames()
	for _, at := range []int64{5, 15, 25} {
		f := data(client, server, 20)
		f.Time = at
		frames = slices.Insert(frames, slices.IndexFunc(frames, func(g packet.Frame) bool { return g.Time > at }), f)
	}
	m := NewMemory(DefaultCapacity, []packet.Interface{{Link: packet.LinkEthernet}})
	var got []int64
	for _, i := range play(m, m.NewFile(), frames...) {
		got = append(got, frames[i].Time)
	}
	if want := []int64{0, 1, 2, 5, 10, 11, 12, 15, 25}; !slices.Equal(got, want) {
		t.Errorf("wrote %v, want %v", got, want)
	}
}

func TestClosedConnectionsLastTenMinutesAcrossARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cm.pcapng")
	synctest.Test(t, func(t *testing.T) {
		a, err := LoadArchive(path)
		if !errors.Is(err, os.ErrNotExist) {
			t.Fatalf("no file: %v", err)
		}
		teach(a, time.Now().UnixNano(), req(1, 10), rep(1, 20), req(2, 11), rep(2, 21), rtu(2), dreq(1))
		if err := SaveArchive(path, a.Frames(), packet.LinkEthernet); err != nil {
			t.Fatal(err)
		}
		time.Sleep(9 * time.Minute)
		b, err := LoadArchive(path)
		if err != nil || len(b.Frames()) != 6 || !reflect.DeepEqual(a.Frames(), b.Frames()) {
			t.Fatalf("loaded %d frames, which differ: %v", len(b.Frames()), err)
		}
		version := a.Version()
		time.Sleep(2 * time.Minute)
		if a.Version() == version || len(a.Frames()) != 3 || len(b.Frames()) != 3 {
			t.Errorf("%d and %d frames remain, want 3 and a new version", len(a.Frames()), len(b.Frames()))
		}
		saved, _ := os.ReadFile(path)
		if err := os.WriteFile(path, saved[:len(saved)-500], 0o600); err != nil {
			t.Fatal(err)
		}
		if c, err := LoadArchive(path); err == nil || len(c.Frames()) != 5 {
			t.Errorf("a file cut in its last frame gave %d frames and %v", len(c.Frames()), err)
		}
	})
}

func TestArchiveIsBoundedAndChurnSparesOpenConnections(t *testing.T) {
	a := NewArchive()
	teach(a, 0, req(1, 10), rep(1, 20))
	const churn = 5 * closedCapacity
	for id := uint32(2); id < 2+churn; id++ {
		teach(a, int64(id)*3, req(id, 11), rep(id, 21), dreq(id))
	}
	if held := len(a.log); held > 4*closedCapacity {
		t.Errorf("the log holds %d messages", held)
	}
	frames := a.Frames()
	if len(frames) != 2+3*closedCapacity || frames[0].Time != 0 || a.Evicted() != churn-closedCapacity {
		t.Errorf("%d frames from %d on, %d evicted", len(frames), frames[0].Time, a.Evicted())
	}
}
