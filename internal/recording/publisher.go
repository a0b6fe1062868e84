package recording

import (
	"log/slog"
	"sync"

	"github.com/rocecap/rocecap/internal/store"
)

// maxUnpublished is how many closed files may wait for their sync before the writer must wait too.
const maxUnpublished = 64

// publisher syncs and publishes closed files, in order, while the writer goes on.
type publisher struct {
	files    chan closedFile
	busy     sync.WaitGroup
	added    bool // since the last wait
	accounts *accounts
	log      *slog.Logger
}

type closedFile struct {
	pending  *store.Pending
	compress bool
}

func startPublisher(a *accounts, log *slog.Logger) *publisher {
	p := &publisher{files: make(chan closedFile, maxUnpublished), accounts: a, log: log}
	go func() {
		for f := range p.files {
			p.publish(f)
			p.busy.Done()
		}
	}()
	return p
}

func (p *publisher) add(pending *store.Pending, compress bool) {
	p.added = true
	p.busy.Add(1)
	p.files <- closedFile{pending, compress}
}

// wait returns when all files are published. It reports whether any was added since the last call.
func (p *publisher) wait() bool {
	p.busy.Wait()
	added := p.added
	p.added = false
	return added
}

func (p *publisher) close() {
	close(p.files)
	p.busy.Wait()
}

func (p *publisher) publish(f closedFile) {
	_, err := f.pending.Publish(f.compress)
	a := p.accounts
	if err == nil {
		a.files.Add(1)
	}
	a.mu.Lock()
	failedBefore := a.publishError != nil
	a.publishError = err
	a.mu.Unlock()
	switch {
	case err != nil && !failedBefore:
		p.log.Error("cannot publish a file: it keeps its hidden name until the next start", "path", f.pending.Path(), "error", err)
	case err == nil && failedBefore:
		p.log.Info("files are published again")
	}
}
