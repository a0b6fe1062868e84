package source

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/rocecap/rocecap/internal/source/decap"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

// Live is the open sources of a request, as one packet.Source.
type Live struct {
	feeds      []*feed
	merger     *merger // nil with a single feed
	interfaces []packet.Interface
	binder     *binder
	ports      []rdma.Port
	stripper   *decap.Stripper // nil unless wrappers are stripped
	notify     func(string)

	endWatchers context.CancelFunc
	watchers    sync.WaitGroup
}

func startLive(feeds []*feed, binder *binder, watches []*silenceWatch, notify func(string)) *Live {
	l := &Live{feeds: feeds, binder: binder, notify: notify}
	var inputs []input
	for _, f := range feeds {
		inputs = append(inputs, input{read: f.read, firstInterface: uint16(len(l.interfaces))})
		l.interfaces = append(l.interfaces, f.interfaces...)
	}
	for _, w := range watches {
		l.ports = append(l.ports, w.port)
	}
	if len(feeds) > 1 {
		l.merger = newMerger(inputs, l.Stop)
	}
	binder.install = func(selections []Selection) error {
		return l.eachFeed(func(f *feed) error { return f.selectFrames(selections) })
	}
	ctx, cancel := context.WithCancel(context.Background())
	l.endWatchers = cancel
	if len(binder.devices) > 0 {
		l.watchers.Go(func() { binder.run(ctx) })
	}
	l.watchers.Go(func() { l.watchSilence(ctx, watches) })
	return l
}

func (l *Live) eachFeed(do func(*feed) error) error {
	var failure error
	for _, f := range l.feeds {
		failure = cmp.Or(failure, do(f))
	}
	return failure
}

// Interfaces lists where frames come from.
func (l *Live) Interfaces() []packet.Interface { return l.interfaces }

// Describe names each interface with its source, as in "eth0 (tc), mlx5_0:1 (verbs)".
func Describe(interfaces []packet.Interface) string {
	var names []string
	for _, i := range interfaces {
		names = append(names, i.Name+" ("+i.Source+")")
	}
	return strings.Join(names, ", ")
}

// Ports lists the RDMA ports among the targets.
func (l *Live) Ports() []rdma.Port { return l.ports }

// QPs returns the targets' QPs as far as they are known, with those that have just gone.
// It is empty unless the request or a filter asked for them.
func (l *Live) QPs() []packet.QP { return l.binder.qps() }

// Select replaces the filters without a pause in the capture. Frames that were
// judged by the old ones may still be read afterwards.
func (l *Live) Select(selections []Selection) error { return l.binder.replace(selections) }

// Read works as in packet.Source.
func (l *Live) Read(batch *packet.Batch) (err error) {
	if l.merger != nil {
		err = l.merger.read(batch)
	} else {
		err = l.feeds[0].read(batch)
	}
	if err != nil {
		return err
	}
	l.binder.observe(batch, l.interfaces)
	if l.stripper != nil {
		l.stripper.Reset()
		var p roce.Packet
		for i := range batch.Frames {
			f := &batch.Frames[i]
			if link := l.interfaces[f.Interface].Link; p.ParseWrapped(link, f.Data) {
				l.stripper.Strip(f, &p)
			} else if pause, ok := roce.ParsePause(link, f.Data); ok {
				decap.Cut(f, pause.Wrapper)
			}
		}
	}
	return nil
}

// Await works as in packet.Awaiter. It returns at once if only reading can tell whether there is news.
func (l *Live) Await(ctx context.Context) {
	if f := l.feeds[0]; l.merger == nil && len(f.copies)+len(f.mirrors) == 0 {
		if source, ok := f.source.(packet.Awaiter); ok {
			source.Await(ctx)
		}
	}
}

// Stop takes no further frames in.
func (l *Live) Stop() error {
	return l.eachFeed((*feed).stop)
}

// Stats returns the counts of each interface.
func (l *Live) Stats() (all []packet.Stats, err error) {
	for _, f := range l.feeds {
		stats, err := f.stats()
		if err != nil {
			return nil, err
		}
		all = append(all, stats...)
	}
	return l.binder.sieve.correct(all), nil
}

// ReportOutages has the sources that recover by themselves report an outage that is not over, in their next batches.
func (l *Live) ReportOutages() {
	for _, f := range l.feeds {
		if s, ok := f.source.(interface{ ReportOutage() }); ok {
			s.ReportOutage()
		}
	}
}

// drops leaves out the sources that filter in Go, which drop nothing, and one that cannot be read just now.
func (l *Live) drops() (total byFilter) {
	for _, f := range l.feeds {
		if f.matcher != nil {
			continue
		}
		stats, _ := f.source.Stats()
		for i := range stats {
			for filter, n := range &stats[i].Dropped {
				total[filter] += n
			}
		}
	}
	return total
}

// Close releases everything, and restores what was changed on the host.
func (l *Live) Close() error {
	l.endWatchers()
	l.watchers.Wait()
	err := l.Stop()
	if l.merger != nil {
		l.merger.close()
	}
	defer l.binder.close()
	return cmp.Or(err, l.eachFeed((*feed).close))
}
