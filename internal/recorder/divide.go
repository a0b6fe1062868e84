package recorder

import "github.com/rocecap/rocecap/packet"

// Divide shares the memory out among the number of workers that WantedWorkers has asked for. The frames so far are lost,
// which is marked as a gap. context is as in AddContext. After an error the recorder is as it was, and asks for no change again.
func (r *Recorder) Divide(workers int, context []packet.Frame, link packet.LinkType) error {
	fresh, err := r.newShards(workers)
	if err != nil {
		r.load.most = 0
		return err
	}
	r.stillShards()
	r.collect()
	for _, s := range r.shards {
		r.counts.addShard(s)
		r.earlier.Add(s.peers.Past(0))
		s.close()
	}
	r.shards, r.steering, r.load.forgotten = fresh, steering{}, r.counts.Forgotten
	r.placeShards()
	r.addContext(context, link)
	newest := r.counts.Newest
	for i := range int(r.lastInterface) + 1 {
		r.order++
		fresh[0].placeGap(&packet.Gap{From: min(r.shared.first.Load(), newest), To: newest, Reason: packet.HoleReason, Interface: uint16(i)}, r.order)
	}
	r.gapEnd = max(r.gapEnd, newest)
	r.shared.divided.Store(newest)
	r.EndBatch()
	return nil
}
