package joblog

// A processKey tells the lines of one process from those of the others in a log.
type processKey struct {
	// subject is the program, or what the line is about where the program has several things.
	subject, task, host string
	pid                 int
}

// A process is what earlier lines have told of one.
type process struct {
	// known is what its errors leave out. previous is what that was for the run before.
	known, previous Clue
	// open is its last error, if more lines of that may follow.
	open *entry
	// early is its last error, if that came before the lines that tell of its connection.
	early *entry
	// remote is set once a run has named a remote end, and several once it has named more than one QP or address.
	remote, several bool
}

// learn prefers what is new.
func (p *process) learn(said *Clue) {
	said.complete(&p.known)
	p.known = *said
}

func (p *process) learnAnew(said *Clue) {
	if p.known.Local != (End{}) {
		p.early = nil
	}
	*p = process{known: *said, previous: p.known, early: p.early}
}

// informEarly gives an early error what its run has printed since.
func (p *process) informEarly() {
	if e := p.early; e != nil && !e.committed {
		e.Device, e.Local, e.Remote = p.known.Device, p.known.Local, p.known.Remote
	}
}

// learnOneOf keeps only what all such lines agree on, since an error may be about any of them.
func (p *process) learnOneOf(said *Clue) {
	if !p.several {
		p.known, p.several = *said, true
	}
	p.known.Local, p.known.Remote = p.known.Local.shared(said.Local), p.known.Remote.shared(said.Remote)
}

// learnLocal follows a test that lists all its local ends, and then all the remote ones. An error does not say which pair failed.
func (p *process) learnLocal(said *Clue) {
	if p.remote {
		p.learnAnew(&Clue{})
	}
	if p.several = p.several || p.known.Local != (End{}); p.several {
		said.Local.QPN = 0
	}
	p.known.Local = said.Local
}

func (p *process) learnRemote(said *Clue) {
	if p.remote = true; p.several {
		said.Remote.QPN = 0
	}
	p.known.Remote = said.Remote
}

// learnGID takes the GID of the end that was named last.
func (p *process) learnGID(said *Clue) {
	if p.remote {
		p.known.Remote.Address = said.Local.Address
	} else {
		p.known.Local.Address = said.Local.Address
	}
}

// inform adds what is known to an error.
func (p *process) inform(e *entry) {
	c := &e.Clue
	// After one early error, what is known belongs to that one.
	if e.forms[0].early && (p.early != nil || p.known.Local.or(p.known.Remote) == (End{})) {
		*p = process{early: e}
		return
	}
	// With both ends' output in one log, either may have printed the error.
	if now, before := &p.known, &p.previous; now.Local != now.Remote && now.Local == before.Remote && now.Remote == before.Local {
		c.Either = []End{now.Local, now.Remote}
		return
	}
	if !c.contradicts(&p.known) {
		c.complete(&p.known)
	}
}
