package analyze

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/roce"
)

// sight is what an analysis is given of a run: the capture of one side, or of both. Its methods tell what those files
// show from the simulator's truth alone, as a person who knows the protocol would.
type sight struct {
	*rcsim.Result
	config rcsim.Config
	sides  []rcsim.Side
}

type fact = rcsim.Fact

// longSilence is how long a capture must run on for a request to be plainly abandoned.
const longSilence = 2 * time.Second

func (s *sight) has(side rcsim.Side) bool     { return slices.Contains(s.sides, side) }
func (s *sight) hasHost(side rcsim.Side) bool { return s.has(side) && s.config.Daemon[side] }

// frames returns those of a connection in a side's view that match.
func (s *sight) frames(side rcsim.Side, c int, match func(fact) bool) (found []fact) {
	for _, f := range s.Views[side].Facts {
		if f.Connection == c && match(f) {
			found = append(found, f)
		}
	}
	return found
}

// holds reports whether any of the files has a matching frame of a connection.
func (s *sight) holds(c int, match func(fact) bool) bool {
	return slices.ContainsFunc(s.sides, func(side rcsim.Side) bool { return len(s.frames(side, c, match)) > 0 })
}

// whole reports whether a side's file is given, and has every frame of a connection that passed there.
func (s *sight) whole(side rcsim.Side, c int) bool {
	return s.has(side) && s.config.Sample == 0 && !slices.ContainsFunc(s.Views[side].Lacks, func(f fact) bool { return f.Connection == c })
}

func (s *sight) anyWhole(c int) bool { return s.whole(rcsim.A, c) || s.whole(rcsim.B, c) }

func (s *sight) anyConnection(match func(c int) bool) bool {
	for c := range s.Connections {
		if match(c) {
			return true
		}
	}
	return false
}

// hit reports whether the fault was one of a connection's.
func (s *sight) hit(c int) bool { return s.Began > 0 && s.config.Fault.Hits(c) }

func (s *sight) anyHit(match func(c int) bool) bool {
	return s.anyConnection(func(c int) bool { return s.hit(c) && match(c) })
}

// death returns the failure of one end's QP, if its device decided that.
func (s *sight) death(c int, side rcsim.Side) (rcsim.Failure, bool) {
	for _, f := range s.Failures {
		if f.Connection == c && f.Side == side {
			return f, f.Why.Unasked()
		}
	}
	return rcsim.Failure{}, false
}

func (s *sight) died(c int) bool {
	return slices.ContainsFunc(s.Failures, func(f rcsim.Failure) bool { return f.Connection == c && f.Why.Unasked() })
}

// copies returns how often a side's file has the unanswered request that a QP repeated most before it failed. Copies that
// a pause held up until later arrive in one burst, which shows no failure.
func (s *sight) copies(side rcsim.Side, end rcsim.Failure) (most int) {
	counts := map[int]int{}
	for _, f := range s.frames(side, end.Connection, func(f fact) bool {
		return f.IsRequest() && f.From == end.Side && f.PSN >= end.PSN && f.At < end.At
	}) {
		counts[f.PSN]++
		most = max(most, counts[f.PSN])
	}
	return most
}

// stallIn reports whether a side's file shows an end trying in vain until it gives up.
func (s *sight) stallIn(side rcsim.Side, c int, from rcsim.Side) bool {
	end, died := s.death(c, from)
	return s.has(side) && died && end.Why == rcsim.RetriesExceeded && end.At <= s.End+s.config.Timeout.Duration() && s.copies(side, end) >= 5
}

func (s *sight) showsStall(c int, from rcsim.Side) bool {
	return s.stallIn(rcsim.A, c, from) || s.stallIn(rcsim.B, c, from)
}

func (s *sight) showsAnyStall(c int) bool {
	return s.showsStall(c, rcsim.A) || s.showsStall(c, rcsim.B)
}

// showsDeath reports whether the files leave no doubt that a QP failed.
func (s *sight) showsDeath(end rcsim.Failure) bool {
	c, side := end.Connection, end.Side
	switch {
	case !end.Why.Unasked() || end.At > s.End:
		return false
	case s.hasHost(side), s.showsStall(c, side), s.holds(c, func(f fact) bool { return f.Syndrome.IsFatal() }):
		return true
	case end.Why == rcsim.RNRRetriesExceeded:
		return s.holds(c, func(f fact) bool { return f.Syndrome.IsRNR() })
	case !s.whole(side, c) || s.End-end.At < longSilence:
		return false
	case end.Why == rcsim.BadResponse:
		return s.showsMisfit(c)
	}
	return len(s.frames(side, c, func(f fact) bool { return f.IsRequest() && f.From == side && f.AckRequest && f.PSN >= end.PSN })) > 0
}

func (s *sight) showsOtherPSN() bool {
	// At a responder that is not far behind, the PSNs that it waits for may as well have been lost at the start of each try.
	if behind := -s.config.Fault.PSNs; behind > 0 && behind < 1000 && !s.has(rcsim.A) {
		return false
	}
	return s.anyHit(func(c int) bool {
		agreed := s.holds(c, func(f fact) bool { return f.CM == roce.CMRep }) || s.hasHost(rcsim.B)
		stray := s.holds(c, func(f fact) bool { return f.Stray })
		// A responder that is a few PSNs ahead takes the first requests for duplicates, and may then work on.
		return s.died(c) && (agreed && s.anyWhole(c) || stray && s.showsStall(c, rcsim.A) && s.config.CaptureFrom == 0)
	})
}

func (s *sight) showsReusedPSN() bool {
	return s.anyHit(func(c int) bool {
		return s.anyWhole(c) && s.holds(c, func(f fact) bool { return f.IsRequest() && f.Stray })
	})
}

func (s *sight) showsOtherMTU() bool {
	return s.anyHit(func(c int) bool {
		return s.showsMisfit(c) && slices.ContainsFunc(s.Failures, func(f rcsim.Failure) bool { return f.Connection == c && s.showsDeath(f) })
	})
}

// showsMisfit needs a frame that does not suit its receiver's MTU, and something that tells that MTU: the receiver's
// journal, a frame that it filled, or the PSNs that it left for the responses to a READ.
func (s *sight) showsMisfit(c int) bool {
	filled := []roce.Opcode{roce.OpSendFirst, roce.OpSendMiddle, roce.OpWriteFirst, roce.OpWriteMiddle, roce.OpReadResponseFirst, roce.OpReadResponseMiddle}
	return s.holds(c, func(misfit fact) bool {
		receiver := misfit.From.Other()
		return misfit.Misfit && (s.hasHost(receiver) || s.holds(c, func(f fact) bool {
			return f.From == receiver && f.CM == 0 && (slices.Contains(filled, f.Opcode) || misfit.IsAnswer() && f.IsRequest() && f.PSN > misfit.PSN && s.anyWhole(c))
		}))
	})
}

func (s *sight) showsBothEndsSending() bool {
	return s.anyHit(func(c int) bool { return s.showsStall(c, rcsim.A) && s.showsStall(c, rcsim.B) })
}

// showsJournalOfTheSilent needs B's journal, and requests that arrive there in vain.
func (s *sight) showsJournalOfTheSilent() bool {
	return s.hasHost(rcsim.B) && s.anyHit(func(c int) bool {
		late := s.config.Fault.Lasts > 0 && s.whole(rcsim.B, c) && s.Discarded[c] > 0
		return late || s.stallIn(rcsim.B, c, rcsim.A)
	})
}

func (s *sight) showsCorruption() bool {
	receiver := s.config.Fault.At.Other()
	return !s.config.Headers && s.has(receiver) && s.anyHit(func(c int) bool {
		return s.showsAnyStall(c) && len(s.frames(receiver, c, func(f fact) bool { return f.Corrupt })) >= 5
	})
}

// siblings returns the other connections between the same two hosts.
func (s *sight) siblings(c int) (found []int) {
	for other, flows := range s.Connections {
		if other != c && flows[rcsim.A].Route == s.Connections[c][rcsim.A].Route {
			found = append(found, other)
		}
	}
	return found
}

func (s *sight) showsOnePath() bool {
	return s.anyHit(func(c int) bool {
		return slices.ContainsFunc(s.sides, func(side rcsim.Side) bool {
			return s.stallIn(side, c, rcsim.A) && s.siblingWorksIn(side, c)
		})
	})
}

// siblingWorksIn reports whether a side's file has, amid A's retries, answered requests of a sibling with frames as large.
func (s *sight) siblingWorksIn(side rcsim.Side, c int) bool {
	retries := s.frames(side, c, func(f fact) bool { return f.From == rcsim.A && f.Again })
	from, until := retries[0].At, retries[len(retries)-1].At
	var largest [2]int
	for _, f := range s.frames(side, c, func(f fact) bool { return f.At >= from }) {
		largest[f.From] = max(largest[f.From], f.Payload)
	}
	return slices.ContainsFunc(s.siblings(c), func(sibling int) bool {
		return !s.hit(sibling) && !slices.ContainsFunc(sides, func(sender rcsim.Side) bool {
			return len(s.frames(side, sibling, func(f fact) bool {
				return f.From == sender && f.At > from && f.At < until && f.Payload >= largest[sender]
			})) < 2
		})
	})
}

func (s *sight) showsLinkDown() bool {
	return s.hasHost(s.config.Fault.At) && s.Began > s.config.CaptureFrom && s.Began < s.End && len(s.Lost) > 0
}

// held reports whether a pause held the connections' frames up.
func (s *sight) held() bool {
	return s.config.Pause.Lasts > 0 && s.config.Pause.Priority == s.config.Priority() && s.Began > 0
}

func (s *sight) showsPause() bool {
	pause := s.config.Pause
	covered := s.config.CaptureFrom < s.Began && s.End > s.Began+pause.Lasts/2
	return s.held() && covered && (s.hasHost(pause.At) || s.has(pause.At) && pause.Frames) && s.anyConnection(func(c int) bool {
		// Seen from the paused side, only its own requests hang.
		return len(s.frames(pause.At, c, func(f fact) bool {
			return f.From == pause.At && (f.IsRequest() || f.Opcode == roce.OpAck && len(s.sides) == 2) && f.At >= s.Began && f.At < s.Began+pause.Lasts/2
		})) > 0
	})
}

func (s *sight) showsRefusedRequest() bool {
	return s.anyConnection(func(c int) bool {
		return s.holds(c, func(nak fact) bool {
			return nak.Syndrome.IsRNR() && s.holds(c, func(f fact) bool { return f.IsRequest() && f.From != nak.From && f.PSN == nak.PSN && f.At < nak.At })
		})
	})
}

// showsOvertaking needs the responder's file, where the frame that a NAK asks for arrives before any resending could.
func (s *sight) showsOvertaking() bool {
	return s.anyConnection(func(c int) bool {
		return slices.ContainsFunc(s.sides, func(side rcsim.Side) bool {
			naks := s.frames(side, c, func(f fact) bool { return f.From == side && f.Syndrome == roce.NAKSequence })
			return slices.ContainsFunc(naks, func(nak fact) bool {
				copies := s.frames(side, c, func(f fact) bool { return f.IsRequest() && f.From != side && f.PSN == nak.PSN })
				return len(copies) == 2 && !copies[0].Again
			})
		})
	})
}

// showsEveryCopyAnswered needs the requester's file. At the responder, an early copy looks the same as one after a lost ACK.
func (s *sight) showsEveryCopyAnswered() bool {
	return s.anyConnection(func(c int) bool {
		return slices.ContainsFunc(s.sides, func(side rcsim.Side) bool {
			return s.whole(side, c) && len(s.frames(side, c, func(f fact) bool { return f.From == side && f.Again && f.AckRequest })) > 0
		})
	})
}

// showsSlowness needs the requester's file, with 5 s of the path before the change and after.
func (s *sight) showsSlowness() bool {
	const enough = 5 * time.Second
	return s.has(rcsim.A) && s.Began-s.config.CaptureFrom > enough && cmp.Or(s.config.CaptureUntil, s.LastFrame)-s.Began > enough
}
