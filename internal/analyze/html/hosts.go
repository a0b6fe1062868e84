package html

// nameHosts puts the hosts' names into the sentences that say what happened. The advice beneath them needs them no more.
func (p *page) nameHosts() {
	names := p.Preface.Names
	if names == nil {
		return
	}
	name := func(f *findingView) { f.Summary, f.Example = names(f.Summary), names(f.Example) }
	name(&p.Verdict)
	for i := range p.Findings {
		name(&p.Findings[i])
	}
	for i := range p.Triggers {
		p.Triggers[i] = names(p.Triggers[i])
	}
	for _, s := range p.Sections {
		for i := range s.Cards {
			s.Cards[i].Title, s.Cards[i].Lead = names(s.Cards[i].Title), names(s.Cards[i].Lead)
		}
	}
}

// Hosts is nil unless the page has a matrix of hosts.
func (p *page) Hosts() *matrixView { return p.Preface.Matrix.view() }
