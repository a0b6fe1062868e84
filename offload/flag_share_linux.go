package offload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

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

// find opens a netdev's flag, and returns an identity that no other adapter or boot has.
func (s flagStore) find(index uint32) (bit snifferBit, owner string, err error) {
	if bit, err = openSnifferBit(s.open, index); err != nil {
		return bit, "", err
	}
	if owner, err = bit.identity(); err != nil {
		bit.close()
	}
	return bit, s.boot + " " + owner, err
}

func (s flagStore) share(index uint32) (_ *flagShare, err error) {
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
	// An existing record has the flag's original value, even if its holder has died. The flag itself may have been
	// changed.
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

// keep turns the flag on if it is off. lapsed tells whether it has been off
// since the last call. The flag is on unless there is an error.
func (h *flagShare) keep() (lapsed bool, err error) {
	on, err := h.bit.on()
	if err != nil {
		return true, err
	}
	if !on {
		// Other holders may never see the flag off. The mark before tells them even
		// if this process dies, and the mark after tells them when the outage ended.
		_ = markFlagRepair(h.file)
		if _, err := h.bit.turn(true); err != nil {
			return true, err
		}
		_ = markFlagRepair(h.file)
	}
	var repair flagRepair
	_, err = h.file.ReadAt(repair[:], 0)
	lapsed = !on || repair != h.repair
	h.repair = repair
	return lapsed, err
}

// release gives up the share. The last one restores the flag.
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
		return false, nil // The driver has cleared the flag anyway.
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
		} else if name != "" {
			restored = append(restored, name)
		}
	}
	return restored, err
}

// restore puts a flag back if its record has no holder, and names the netdev if the flag changed.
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
