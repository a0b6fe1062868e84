package recorder

import (
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Divide shares the memory out among another number of workers. No snapshot or hold may be open. The connections in
// trouble keep their frames, and all others lose theirs, which is marked as a gap. context is as in AddContext.
// After an error the recorder is as it was, and asks for no more workers again.
func (r *Recorder) Divide(workers int, context []packet.Frame, link packet.LinkType) error {
	r.load.wanted = 0
	fresh, err := r.newShards(workers)
	if err != nil {
		r.load.most = len(r.shards)
		return err
	}
	troubled, unreported, newest := r.troubledFrames(), map[flow.Key]bool{}, r.counts.Newest
	r.collect()
	for _, s := range r.shards {
		r.counts.addShard(s)
		r.earlier.Add(s.peers.Past(0))
		for f := range s.tracker.All() {
			if e := s.tracker.Episode(f); e != nil && !e.Stalled {
				unreported[s.tracker.Key(f)] = true
			}
		}
		s.close()
	}
	r.shards, r.steering, r.load.forgotten = fresh, steering{}, r.counts.Forgotten
	r.placeShards()
	r.addContext(context, link)
	for i := range int(r.lastInterface) + 1 {
		r.order++
		fresh[0].placeGap(&packet.Gap{From: min(r.shared.first.Load(), newest), To: newest, Reason: packet.HoleReason, Interface: uint16(i)}, r.order)
	}
	r.shared.first.Store(newest)
	r.replay(troubled, link)
	for _, s := range fresh {
		s.tracker.Wait(newest)
		s.found.stalls = slices.DeleteFunc(s.found.stalls, func(stall Stall) bool { return !unreported[stall.Key] })
	}
	r.EndBatch()
	return nil
}

// troubledFrames returns the frames that are kept for the connections in trouble.
func (r *Recorder) troubledFrames() (frames []packet.Frame) {
	if !slices.ContainsFunc(r.stillShards(), (*shard).mayHaveTrouble) {
		return nil
	}
	s := r.Snapshot(r.counts.Newest + 1)
	defer s.Close()
	s.End()
	for batch := new(packet.Batch); s.Read(batch) == nil; {
		for _, f := range batch.Frames {
			f.Data = slices.Clone(f.Data)
			frames = append(frames, f)
		}
	}
	return frames
}

// replay adds frames again, whose neighbours are missing. The peers' traffic has counted them already.
func (r *Recorder) replay(frames []packet.Frame, link packet.LinkType) {
	var p roce.Packet
	for i := range frames {
		if p.ParseWrapped(link, frames[i].Data) {
			s := r.shardOf(&p)
			peers := s.peers
			s.peers = nil
			s.tracker.AddGap()
			r.order++
			s.add(&frames[i], link, &p, r.order)
			s.peers = peers
		}
	}
}
