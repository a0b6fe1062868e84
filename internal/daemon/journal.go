package daemon

import (
	"context"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// journalDelay is how long changes gather before they are written. A QP that lives no longer takes one line.
const journalDelay = time.Second

// keeper keeps the process's journal running while taps come and go, and writes it to disk.
type keeper struct {
	log          *slog.Logger
	qps          qp.Host
	subscription *journal.Subscription
	disk         *store.Journal
	stop         context.CancelFunc
	running      sync.WaitGroup

	mu        sync.Mutex
	taps      map[*tap]*journal.Subscription
	unwritten uint64
	failure   error
	// told has the lines of the status that are in the log, and lost the count that is.
	told map[string]bool
	lost uint64
}

func startKeeper(s *store.Store, log *slog.Logger) *keeper {
	ctx, stop := context.WithCancel(context.Background())
	k := &keeper{log: log, disk: s.Journal(), stop: stop, taps: map[*tap]*journal.Subscription{}}
	k.subscription = journal.Follow(&k.qps, qp.AllDevices)
	k.running.Go(func() { k.run(ctx) })
	return k
}

func (k *keeper) run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-k.qps.Changed():
			select {
			case <-ctx.Done():
			case <-time.After(journalDelay):
			}
		}
		k.subscription.Sync()
		k.write()
		k.tell()
	}
}

func (k *keeper) write() {
	changes := k.qps.Changes()
	if len(changes) == 0 {
		return
	}
	lost, err := k.disk.Append(changes)
	k.mu.Lock()
	defer k.mu.Unlock()
	if err != nil && k.failure == nil {
		k.log.Warn("the QP journal cannot be written", "error", err)
	}
	k.unwritten, k.failure = k.unwritten+uint64(lost), err
}

// tell logs what has become of the journal since the last call.
func (k *keeper) tell() {
	status := k.subscription.Status()
	k.mu.Lock()
	defer k.mu.Unlock()
	if status.Mode == journal.ModeListing {
		status.Notes = append(status.Notes, "QPs are only listed, so short-lived ones and their parameters are missed: "+status.Reason)
	}
	told := map[string]bool{}
	for _, note := range status.Notes {
		if told[note] = true; !k.told[note] {
			k.log.Info(note)
		}
	}
	if k.told = told; status.Lost.N > k.lost {
		k.log.Warn("the QP journal lost events, so the QPs are listed again", "events", status.Lost.N-k.lost)
		k.lost = status.Lost.N
	}
}

// JournalStatus works as in control.Journal.
func (d *Daemon) JournalStatus() control.JournalStatus {
	k := d.journal
	status := control.JournalStatus{Status: k.subscription.Status(), Unwritten: k.qps.Omitted()}
	k.mu.Lock()
	defer k.mu.Unlock()
	if status.Unwritten += k.unwritten; k.failure != nil {
		status.Error = text.Line(k.failure.Error())
	}
	return status
}

func (k *keeper) close() {
	k.stop()
	k.running.Wait()
	k.subscription.Close()
}

// QPs works as in control.Journal.
func (d *Daemon) QPs(since time.Time) iter.Seq[packet.QP] {
	d.journal.subscription.Sync()
	return d.journal.qps.Existing(since)
}

// followQPs keeps the tap's QPs current, whether or not a source is open. The control loop calls it when the device has changed.
func (t *tap) followQPs() {
	var fresh *journal.Subscription
	if t.locator.Err == nil && t.locator.Target.Device != nil && !t.ending {
		fresh = journal.Follow(&t.qps, t.locator.Target.Device.Name)
		t.journal.tell()
	}
	k := t.journal
	k.mu.Lock()
	old := k.taps[t]
	if delete(k.taps, t); fresh != nil {
		k.taps[t] = fresh
	}
	k.mu.Unlock()
	if old != nil {
		old.Close()
	}
}
