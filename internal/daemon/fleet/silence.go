package fleet

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// timeTolerance is how far the two hosts may disagree on when the fault was.
const timeTolerance = time.Second

// explainSilence names the direction of a black hole that let nothing at all through. Two files with no frame in
// common prove nothing, but here the other host also vouches for when it was capturing. It returns how many
// findings it could explain.
func explainSilence(report *analyze.Report, local, remote *File) (explained int, err error) {
	for _, side := range []struct {
		name             string
		sender, receiver *File
	}{{"", local, remote}, {"remote", remote, local}} {
		candidates := map[uint64]*finding.Finding{} // by their first frame
		for i := range report.Findings {
			if f := &report.Findings[i]; f.Side == side.name && wasWatchedFor(f, side.sender, side.receiver) {
				candidates[f.Frames[0]] = f
			}
		}
		unseen, err := unseenAt(side.receiver, side.sender, candidates)
		if err != nil {
			return 0, err
		}
		for _, f := range unseen {
			f.BothEnds = finding.BothEnds{Shows: finding.NoneArrived, Receiver: side.receiver.Host}
			if explained++; explained == 1 {
				report.Peer.Verdict = fmt.Sprintf("The network lost every frame from %s to %s: %s was capturing, and none arrived.", f.Src, f.Dst, side.receiver.Host)
			}
		}
	}
	report.Word(report.Result)
	return explained, nil
}

// wasWatchedFor reports whether the receiver of frames that went unanswered was capturing when they were sent.
// Its Time is the sender's in its own clock, unless its snapshot was taken for another incident. It is known to
// have run on past that time only if the sender asked it, which a host does after its own capture has ended.
func wasWatchedFor(f *finding.Finding, sender, receiver *File) bool {
	return (f.Kind == finding.Stall || f.Kind == finding.CMTimeout) && len(f.Frames) > 0 &&
		slices.Contains(receiver.GIDs, f.Dst.IP()) && receiver.LocalID == receiver.ID && sender.LocalID == sender.ID &&
		receiver.Watched > 0 && receiver.Watched >= sender.Time.Sub(f.Time)+timeTolerance &&
		(sender.Role == RoleOrigin || f.Time.Before(sender.Time))
}

// unseenAt returns the findings whose frames the receiver would have kept, had they come.
func unseenAt(receiver, sender *File, candidates map[uint64]*finding.Finding) (unseen []*finding.Finding, err error) {
	if len(candidates) == 0 {
		return nil, nil
	}
	heard, lossy := map[flow.Route]bool{}, false
	info, err := readFrames(receiver.Path, func(r *capfile.Record, p *roce.Packet) {
		lossy = lossy || r.Dropped > 0 || len(heard) >= maxFlows
		if !r.Context && !lossy {
			heard[flow.RouteOf(p)] = true
		}
	})
	if err != nil || lossy || len(info.Interfaces) == 0 || info.Dropped.N > 0 {
		return nil, err
	}
	wanted, bad := filter.Parse(info.Interfaces[0].Filter)
	if bad != nil || wanted.NeedsQPs() {
		return nil, nil //nolint:nilerr // a filter that cannot be applied here only means that nothing is proven
	}
	_, err = readFrames(sender.Path, func(r *capfile.Record, p *roce.Packet) {
		f := candidates[r.Number]
		if f == nil || heard[flow.RouteOf(p)] || !wanted.Match(p) {
			return
		}
		sent := receiver.Time.Add(f.Time.Sub(sender.Time) - timeTolerance).UnixNano()
		if !slices.ContainsFunc(info.Gaps, func(gap packet.Gap) bool { return gap.To >= sent }) {
			unseen = append(unseen, f)
		}
	})
	return unseen, err
}
