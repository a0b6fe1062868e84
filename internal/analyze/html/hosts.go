package html

// nameHosts puts the hosts' names into the sentences that say what happened. The advice beneath them needs them no more.
func (p *page) nameHosts() {
	names := p.Preface.Names
	if names == nil {
		return
	}
	name := func(f *findingView) { f.Summary, f.Example = names(f.Summary), names(f.Example) }
	v := &p.Verdict
	v.Title, v.Subject = names(v.Title), names(v.Subject)
	for _, f := range v.Facts {
		for i := range f.Lines {
			if f.Name == "Trigger" || f.Name == "Cause" || f.Name == "For example" {
				f.Lines[i] = names(f.Lines[i])
			}
		}
	}
	for i := range p.Findings {
		name(&p.Findings[i])
	}
	if p.Story != nil {
		p.Story.Subject = names(p.Story.Subject)
		for i := range p.Story.Steps {
			p.Story.Steps[i].Evidence = names(p.Story.Steps[i].Evidence)
		}
	}
	for _, s := range p.Sections {
		for i := range s.Cards {
			s.Cards[i].Title, s.Cards[i].Lead = names(s.Cards[i].Title), names(s.Cards[i].Lead)
		}
	}
}

// Hosts is nil unless the page has a matrix of hosts.
func (p *page) Hosts() *matrixView { return p.Preface.Matrix.view() }
