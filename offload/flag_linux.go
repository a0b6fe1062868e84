package offload

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// The driver announces no change of a private flag, so it has to be polled.
	flagPollInterval = 50 * time.Millisecond
	// A long outage is reported in pieces, so that it is on record before it ends.
	flagGapPiece  = 5 * time.Second
	flagGapReason = "sniffer flag off"
)

var (
	errNoFlag   = errors.New(`the driver has no "sniffer" private flag, which only MLNX_OFED 4.0 to 5.0 has; use the verbs source`)
	errLinkDown = errors.New("the interface is down")
)

// SnifferFlag keeps a netdev's "sniffer" private flag on. While it is, the
// adapter hands the netdev a copy of the RoCE frames of both directions, all as
// received frames. Its methods may be called from any goroutine.
type SnifferFlag struct {
	netdev   string
	holder   *flagShare
	notify   func(line string)
	stop     chan struct{}
	close    func() error
	watching sync.WaitGroup

	accounted time.Time // until then the flag was on, or a gap says that it was not
	off       bool

	mu   sync.Mutex
	gaps []packet.Gap
}

// HasSnifferFlag tells whether the netdev's driver has the "sniffer" private
// flag. It changes nothing and needs no privilege.
func HasSnifferFlag(netdev string) (bool, error) {
	index, err := netdevIndex(netdev)
	if err == nil {
		var bit snifferBit
		if bit, err = openSnifferBit(openEthtool, index); err == nil {
			bit.close()
		}
	}
	if err != nil && !errors.Is(err, errNoFlag) {
		return false, fmt.Errorf("look for the sniffer flag of %q: %w", netdev, err)
	}
	return err == nil, nil
}

// HoldSnifferFlag turns the flag on, and on again whenever something clears it,
// until Close. Call it after attaching to the netdev, since attaching an XDP
// program clears the flag. If the netdev is down, the flag is set once it is up.
//
// Holders in any process share the flag through /run/rocecap/sniffer, and the
// last to leave restores it. notify, which may be nil, is told of each outage,
// possibly on another goroutine.
func HoldSnifferFlag(netdev string, notify func(line string)) (flag *SnifferFlag, err error) {
	index, indexErr := netdevIndex(netdev)
	store, storeErr := hostFlagStore()
	if err = cmp.Or(indexErr, storeErr); err == nil {
		flag, err = store.hold(netdev, index, notify)
	}
	if err != nil {
		return nil, fmt.Errorf("set the sniffer flag of %q: %w", netdev, err)
	}
	return flag, nil
}

// RestoreSnifferFlags puts back the flags of this network namespace whose
// holders all died without doing so, and names the netdevs that it changed.
// It leaves alone those that are still held, and does nothing for a user who
// cannot have held one.
func RestoreSnifferFlags() (restored []string, err error) {
	if _, err := os.Lstat(flagDir); errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	store, err := hostFlagStore()
	if err != nil {
		return nil, err
	}
	return store.restoreAll()
}

func (s flagStore) hold(netdev string, index uint32, notify func(string)) (*SnifferFlag, error) {
	if notify == nil {
		notify = func(string) {}
	}
	holder, err := s.share(index)
	if err != nil {
		return nil, err
	}
	f := &SnifferFlag{netdev: netdev, holder: holder, notify: notify, stop: make(chan struct{})}
	_, err = holder.keep()
	if err != nil && !errors.Is(err, errLinkDown) {
		_ = holder.release() // a record that stays is dealt with at the next start
		return nil, err
	}
	f.accounted = time.Now()
	if err != nil {
		f.check()
	}
	f.close = sync.OnceValue(f.finish)
	f.watching.Go(f.watch)
	return f, nil
}

// Gaps returns the stretches since the last call in which the flag may have
// been off. Call it once more after Close, for the end of one still under way.
func (f *SnifferFlag) Gaps() []packet.Gap {
	f.mu.Lock()
	defer f.mu.Unlock()
	gaps := f.gaps
	f.gaps = nil
	return gaps
}

// Close lets go of the flag. If no other capture holds it, it goes back to what
// it was before the first.
func (f *SnifferFlag) Close() error { return f.close() }

func (f *SnifferFlag) finish() error {
	close(f.stop)
	f.watching.Wait()
	f.check()
	if f.off {
		f.addGap()
	}
	if err := f.holder.release(); err != nil {
		return fmt.Errorf("restore the sniffer flag of %q: %w; the next start tries again, or use ethtool --set-priv-flags", f.netdev, err)
	}
	return nil
}

func (f *SnifferFlag) watch() {
	for tick := time.Tick(flagPollInterval); ; {
		select {
		case <-f.stop:
			return
		case <-tick:
			f.check()
		}
	}
}

func (f *SnifferFlag) check() {
	before := time.Now()
	lapsed, err := f.holder.keep()
	switch {
	case err != nil && !f.off:
		f.off = true
		f.addGap()
		f.notify(fmt.Sprintf("%s: no RDMA frames are captured until the sniffer flag can be set: %v", f.netdev, err))
	case err != nil:
		if before.Sub(f.accounted) >= flagGapPiece {
			f.addGap()
		}
	case lapsed || f.off:
		f.off = false
		f.addGap()
		f.notify(f.netdev + ": the sniffer flag was off and is on again; RDMA frames in between were not captured")
	default:
		f.accounted = before
	}
}

// addGap reports the time not yet accounted for.
func (f *SnifferFlag) addGap() {
	now := time.Now()
	from, to := min(f.accounted.UnixNano(), now.UnixNano()), now.UnixNano()
	f.accounted = now
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(f.gaps); n > 0 && f.gaps[n-1].To == from {
		f.gaps[n-1].To = to
		return
	}
	f.gaps = append(f.gaps, packet.Gap{From: from, To: to, Reason: flagGapReason})
}
