package offload

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	fakeSniffer    = 1 << 2
	fakeOtherFlags = 1<<0 | 1<<3
)

type fakeNetdev struct {
	Name, Bus       string
	Flags           uint32
	Down, Forbidden bool
	NoSniffer       bool
}

// fakeDriver behaves as MLNX_OFED's mlx5 does. It is the path of a file, so
// that processes can share it.
type fakeDriver string

func (d fakeDriver) with(f func(*fakeNetdev) error) error {
	file, err := os.OpenFile(string(d), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return unix.ENODEV
	} else if err != nil {
		return err
	}
	defer closeLocked(file)
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	var n fakeNetdev
	if err := json.NewDecoder(file).Decode(&n); err != nil {
		return err
	}
	if err := f(&n); err != nil {
		return err
	}
	if n.Down {
		n.Flags &^= fakeSniffer
	}
	text, _ := json.Marshal(n)
	_, err = file.WriteAt(text, 0)
	return err
}

func (d fakeDriver) state() (n fakeNetdev, err error) {
	err = d.with(func(now *fakeNetdev) error { n = *now; return nil })
	return n, err
}

func (d fakeDriver) name() (string, error)     { n, err := d.state(); return n.Name, err }
func (d fakeDriver) identity() (string, error) { n, err := d.state(); return n.Bus, err }
func (d fakeDriver) up() (bool, error)         { n, err := d.state(); return !n.Down, err }
func (d fakeDriver) flags() (uint32, error)    { n, err := d.state(); return n.Flags, err }
func (d fakeDriver) close()                    {}

func (d fakeDriver) flagNames() (map[string]uint, error) {
	n, err := d.state()
	names := map[string]uint{"rx_cqe_moder": 0, "sniffer_not": 1, "dropless_rq": 3}
	if !n.NoSniffer {
		names["sniffer"] = 2
	}
	return names, err
}

func (d fakeDriver) setFlags(flags uint32) error {
	return d.with(func(n *fakeNetdev) error {
		if n.Forbidden || n.Down && (flags^n.Flags)&fakeSniffer != 0 {
			return unix.EPERM
		}
		n.Flags = flags
		return nil
	})
}

func fakeFlagStore(root string) flagStore {
	return flagStore{dir: filepath.Join(root, "run", "sniffer"), namespace: 1, boot: "boot", open: func(index uint32) (flagDevice, error) {
		return fakeDriver(filepath.Join(root, strconv.Itoa(int(index)))), nil
	}}
}

// flagHost has one netdev, with index 7.
type flagHost struct {
	*testing.T
	root   string
	store  flagStore
	driver fakeDriver
}

func newFlagHost(t *testing.T) flagHost {
	root := t.TempDir()
	h := flagHost{t, root, fakeFlagStore(root), fakeDriver(filepath.Join(root, "7"))}
	h.must(os.WriteFile(string(h.driver), []byte("{}"), 0o600))
	h.change(func(n *fakeNetdev) { *n = fakeNetdev{Name: "eth2", Bus: "0000:03:00.0", Flags: fakeOtherFlags} })
	return h
}

func (h flagHost) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h flagHost) change(f func(*fakeNetdev)) {
	h.Helper()
	h.must(h.driver.with(func(n *fakeNetdev) error { f(n); return nil }))
}

func (h flagHost) wantFlags(want uint32) {
	h.Helper()
	if got, err := h.driver.flags(); err != nil || got != want {
		h.Fatalf("flags are %04b (%v), want %04b", got, err, want)
	}
}

func (h flagHost) wantNoRecords() {
	h.Helper()
	if _, err := os.Stat(h.store.dir); !errors.Is(err, fs.ErrNotExist) {
		h.Fatalf("the folder of records is still there (%v)", err)
	}
}

func holdFakeFlag(store flagStore, notify func(string)) (*SnifferFlag, error) {
	return store.hold("eth2", 7, notify)
}

func (h flagHost) hold(notify func(string)) *SnifferFlag {
	h.Helper()
	f, err := holdFakeFlag(h.store, notify)
	h.must(err)
	h.Cleanup(func() { _ = f.Close() })
	return f
}
