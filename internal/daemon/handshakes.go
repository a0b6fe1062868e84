package daemon

import (
	"errors"
	"net/url"
	"os"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/source"
)

const saveInterval = 2 * time.Second

// The handshakes outlive the daemon, since connections do.
func (t *tap) handshakePath() string { return t.handshakePathOf(t.name) }

func (t *tap) handshakePathOf(target string) string {
	name := "handshakes-" + url.QueryEscape(target)
	if t.kind != source.Auto {
		name += "," + string(t.kind)
	}
	if t.mirror {
		name += ",mirror"
	}
	return t.store.StatePath(name + ".pcapng")
}

func (t *tap) loadHandshakes() {
	archive, err := handshake.LoadArchive(t.handshakePath())
	if t.matched && errors.Is(err, os.ErrNotExist) { // Format 1 names the file of "device: auto" by that word, and not by the port.
		archive, err = handshake.LoadArchive(t.handshakePathOf(config.AutoDevice))
	}
	if err != nil {
		if !errors.Is(err, os.ErrNotExist) {
			t.log.Warn("connections made before this start will lack their context", "error", err)
		}
		archive = handshake.NewArchive()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handshakes, t.savedVersion = archive, archive.Version()
}

// saveHandshakes writes in the background, so that a slow disk delays no
// trigger. The zero time means now, whatever the interval.
func (t *tap) saveHandshakes(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.handshakes.Version() == t.savedVersion || !now.IsZero() && now.Before(t.nextSave) || t.saving.Swap(true) {
		return
	}
	t.savedVersion, t.nextSave = t.handshakes.Version(), now.Add(saveInterval)
	frames, link := t.handshakes.Frames(), t.interfaces[0].Link
	t.saves.Go(func() {
		defer t.saving.Store(false)
		if err := handshake.SaveArchive(t.handshakePath(), frames, link); err != nil {
			t.log.Warn("handshakes could not be saved for the next start", "error", err)
		}
	})
}
