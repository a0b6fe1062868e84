package mpi

// signs count the envelopes that tell whose they are. UCX carries any 64 bits, and each MPI library packs them in its own way.
type signs struct {
	// collective have the tag of one of Open MPI's collectives. Of the rest, native fit Open MPI far better than MPICH,
	// and foreign the other way round. Those that no MPI library would send are impossible.
	collective, native, foreign, impossible uint64
}

func (s *signs) add(tag int32, from Rank, communicator uint32) {
	switch {
	case communicator >= mostCommunicators:
		s.impossible++
	case tag < 0 && tag >= lowestCollectiveTag:
		s.collective++
	case from != 0 && from%foreignRankStep == 0:
		s.foreign++
	case from != 0 || tag%foreignTagStep != 0:
		s.native++
	}
}

// library is whose a connection's envelopes are.
type library uint8

const (
	shownOpenMPI library = iota
	likelyOpenMPI
	// eitherLibrary is a connection on which only rank 0 sent, with tags that read as well the other way.
	eitherLibrary
	notOpenMPI
)

func (l *link) library() library {
	a, b := &l[0].signs, &l[1].signs
	switch native := a.native + b.native; {
	case a.collective+b.collective > 0 && a.impossible+b.impossible == 0:
		return shownOpenMPI
	case a.impossible+b.impossible > 0 || a.foreign+b.foreign > native:
		return notOpenMPI
	case native > 0:
		return likelyOpenMPI
	}
	return eitherLibrary
}

// settleDoubts counts the connections that could be either library's as Open MPI's, unless the capture shows another.
func (d *Decoder) settleDoubts(found *receivers) {
	other := d.undecoded[otherLibrary].count > 0
	for route := range d.doubtful.pairs {
		launched, ok := found.launched(route.key(), 0)
		other = other || ok && route.Communicator == world && launched != route.From
	}
	if other {
		d.undecoded[otherLibrary].add(d.doubtfulSends)
	} else {
		d.certain.join(&d.doubtful)
	}
}

// isAssumed reports whether messages over UCX were read as Open MPI's with nothing to show that they are.
func (d *Decoder) isAssumed(found *receivers) (assumed bool) {
	for route := range d.certain.pairs {
		if route.Transport != overRDMA {
			continue
		}
		if launched, ok := found.launched(route.key(), 0); d.shown || ok && route.Communicator == world && launched == route.From && launched != 0 {
			return false
		}
		assumed = true
	}
	return assumed
}
