package flow

// Ports returns a small number for the pair of ports that a flow runs between, and which of the two ways it runs: 0 from
// the lower address. The number is given to another pair once this one has no flows.
func (f *Flow) Ports() (pair, way int) { return int(f.route >> 1), int(f.route & 1) }
