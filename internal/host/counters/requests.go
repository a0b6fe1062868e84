package counters

import "slices"

// CountsFailedRequests reports whether a counter rises when a request of this host ends with an error.
func CountsFailedRequests(name string) bool {
	return isDerived(name) || slices.ContainsFunc(failures, func(f failure) bool { return f.sent && f.countedBy(Counter{Name: name}) })
}
