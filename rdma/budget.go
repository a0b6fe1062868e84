package rdma

import (
	"sync"
	"time"
)

const (
	// listingShare is the inverse of the share of time that listings may take. The driver asks the firmware about each QP.
	listingShare = 20
	// listingCredit is how much listing a process may save up, so that a small host answers a hurry at once.
	listingCredit = 50 * time.Millisecond
	// fewQPs are listed without a rest between the replies.
	fewQPs = 256
)

// budget is when the process's listings so far will have been paid for.
var budget struct {
	sync.Mutex
	paid time.Time
}

func chargeListing(began time.Time) {
	budget.Lock()
	defer budget.Unlock()
	if earliest := began.Add(-listingShare * listingCredit); budget.paid.Before(earliest) {
		budget.paid = earliest
	}
	budget.paid = budget.paid.Add(listingShare * time.Since(began))
}

// ListingRest returns how long to wait before calling PacedQPs again, so that all the calls of this process together
// take at most a twentieth of the time.
func ListingRest() time.Duration {
	budget.Lock()
	defer budget.Unlock()
	return max(time.Until(budget.paid), 0)
}

// dumpQPs visits a device's QPs. The kernel makes each reply only when the one before has been read, so
// resting between them spreads the firmware's work.
func dumpQPs(device field, paced bool, visit func(entry attributes)) error {
	asked, seen := time.Now(), 0
	defer func() { chargeListing(asked) }()
	return request(cmdQPs, true, func(reply attributes) {
		chargeListing(asked)
		for _, entry := range reply.get(attrQPs).all() {
			visit(entry)
			seen++
		}
		if paced && seen > fewQPs {
			time.Sleep(ListingRest())
		}
		asked = time.Now()
	}, device)
}
