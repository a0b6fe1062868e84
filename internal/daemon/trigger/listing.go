package trigger

// maxListed bounds an incident's list of firings. Each configured trigger still gets an entry past it.
const maxListed = 1024

// listing is the firings of one incident, with an entry for each fault of each trigger.
type listing struct {
	firings []Firing
	index   map[entry]int
}

// entry with only a rule stands for that trigger's last entry.
type entry struct {
	rule       rule
	fault      fault
	name, qp   string
	identified bool
}

func entryOf(f *Firing) entry { return entry{f.rule, f.fault, f.Name, f.qp, true} }

// merge adds a firing to the entry for its fault, if there is one.
func (l *listing) merge(f *Firing) bool {
	i, ok := l.index[entryOf(f)]
	if ok {
		l.firings[i].Count += f.Count
		l.firings[i].After = f.After
	}
	return ok
}

// add reports whether the firing got an entry of its own.
func (l *listing) add(f *Firing) bool {
	if l.merge(f) {
		return false
	}
	if last, ok := l.index[entry{rule: f.rule}]; ok && len(l.firings) >= maxListed {
		l.firings[last].Count += f.Count
		return false
	}
	if l.index == nil {
		l.index = map[entry]int{}
	}
	l.index[entryOf(f)], l.index[entry{rule: f.rule}] = len(l.firings), len(l.firings)
	l.firings = append(l.firings, *f)
	return true
}

func (l *listing) has(r rule) bool {
	_, ok := l.index[entry{rule: r}]
	return ok
}

func (l *listing) empty() bool { return len(l.firings) == 0 }
