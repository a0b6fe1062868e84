package offload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// flagShare is a shared lock on a flag's record. The kernel drops the lock when
// its process dies, so a record that nobody has locked is left from a crash.
type flagShare struct {
	store  flagStore
	bit    snifferBit
	file   *os.File
	was    bool
	repair flagRepair // the latest that this holder knows of
}

func shareFlag(netdev string) (flagKeeper, error) {
	index, err := netdevIndex(netdev)
	if err != nil {
		return nil, err
	}
	store, err := hostFlagStore()
	if err != nil {
		return nil, err
	}
	return store.share(index)
}

func restoreFlags() ([]string, error) {
	if _, err := os.Lstat(flagDir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	store, err := hostFlagStore()
	if err != nil {
		return nil, err
	}
	return store.restoreAll()
}

// find opens a netdev's flag, and says whose it is in a way that no other
// adapter or boot shares.
func (s flagStore) find(index uint32) (bit snifferBit, owner string, err error) {
	device, err := s.open(index)
	if err != nil {
		return bit, "", err
	}
	if bit, err = findSnifferBit(device); err == nil {
		owner, err = device.identity()
	}
	if err != nil {
		device.close()
	}
	return bit, s.boot + " " + owner, err
}

func (s flagStore) share(index uint32) (_ flagKeeper, err error) {
	bit, owner, err := s.find(index)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			bit.close()
		}
	}()
	unlock, err := s.lock()
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run as root", err)
	} else if err != nil {
		return nil, err
	}
	defer unlock()
	file, err := os.OpenFile(s.path(index), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	// A record that is there, of the living or the dead, knows better than the flag.
	was, found, err := readFlagRecord(file, owner)
	if err == nil && !found {
		if was, err = bit.on(); err == nil {
			err = writeFlagRecord(file, owner, was)
		}
		if err != nil {
			_ = os.Remove(file.Name())
		}
	}
	if err == nil {
		err = unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return &flagShare{store: s, bit: bit, file: file, was: was}, nil
}

func (h *flagShare) keep() (lapsed bool, err error) {
	on, err := h.bit.on()
	if err != nil {
		return true, err
	}
	if !on {
		// Other holders may never see the flag off. The mark before tells them even
		// if this process dies, and the mark after tells them when the outage ended.
		_ = markFlagRepair(h.file, time.Now())
		if _, err := h.bit.turn(true); err != nil {
			return true, err
		}
		_ = markFlagRepair(h.file, time.Now())
	}
	repair, err := readFlagRepair(h.file)
	lapsed = !on || repair != h.repair
	h.repair = repair
	return lapsed, err
}

func (h *flagShare) release() error {
	defer h.bit.close()
	unlock, err := h.store.lock()
	if err != nil {
		closeLocked(h.file)
		return err
	}
	defer unlock()
	defer closeLocked(h.file)
	if last, err := lockAlone(h.file); !last {
		return err
	}
	if _, err := putBack(h.bit, h.was); err != nil {
		return err
	}
	return os.Remove(h.file.Name())
}

func putBack(bit snifferBit, was bool) (changed bool, err error) {
	changed, err = bit.turn(was)
	if errors.Is(err, errLinkDown) || errors.Is(err, unix.ENODEV) {
		return false, nil // the flag would be gone had it never been touched
	}
	return changed, err
}

func (s flagStore) restoreAll() (restored []string, err error) {
	indexes, err := s.indexes()
	if len(indexes) == 0 {
		return nil, err
	}
	unlock, err := s.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	for _, index := range indexes {
		name, failure := s.restore(index)
		if failure != nil && err == nil {
			err = fmt.Errorf("restore the sniffer flag of interface %d after a crash: %w", index, failure)
		}
		if name != "" {
			restored = append(restored, name)
		}
	}
	return restored, err
}

// restore settles a record if it is abandoned, and names the netdev if that changed it.
func (s flagStore) restore(index uint32) (name string, err error) {
	file, err := os.OpenFile(s.path(index), os.O_RDWR|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer closeLocked(file)
	if abandoned, err := lockAlone(file); !abandoned {
		return "", err
	}
	bit, owner, err := s.find(index)
	if errors.Is(err, unix.ENODEV) || errors.Is(err, errNoFlag) {
		return "", os.Remove(file.Name())
	} else if err != nil {
		return "", err
	}
	defer bit.close()
	was, found, err := readFlagRecord(file, owner)
	changed := false
	if found {
		changed, err = putBack(bit, was)
	}
	if changed {
		name, err = bit.name()
	}
	if err != nil {
		return "", err
	}
	return name, os.Remove(file.Name())
}
