package rdma

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	// listingShare is the inverse of the share of time that listings may take. The driver asks the firmware about each QP.
	listingShare = 20
	// listingCredit is how much listing a process starts with and may save up, so that a few thousand QPs take no rest.
	listingCredit = time.Second
	// askingCredit is how much more only the questions about single QPs may take. That puts them ahead of a listing.
	askingCredit = time.Second
)

// budget keeps some work within its share of the time.
type budget struct {
	mu sync.Mutex
	// paid is when the work so far will have been paid for.
	paid time.Time
}

func (b *budget) charge(began time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if earliest := began.Add(-listingShare * listingCredit); b.paid.Before(earliest) {
		b.paid = earliest
	}
	b.paid = b.paid.Add(listingShare * time.Since(began))
}

// rest returns how long to wait before work that may overdraw the budget by so much.
func (b *budget) rest(overdraft time.Duration) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(time.Until(b.paid.Add(-listingShare*overdraft)), 0)
}

// await looks again after each rest, since others may have spent meanwhile.
func (b *budget) await(overdraft time.Duration) {
	for rest := b.rest(overdraft); rest > 0; rest = b.rest(overdraft) {
		time.Sleep(rest)
	}
}

// cards has a budget for each card's firmware.
var cards = struct {
	sync.Mutex
	budgets map[string]*budget
}{budgets: map[string]*budget{}}

// budgetOf gives the functions of one PCI device the same budget. All software devices share one.
func budgetOf(device string) *budget {
	function := filepath.Join(deviceDir(device), "device")
	bus, err := os.Readlink(filepath.Join(function, "physfn"))
	if err != nil {
		bus, _ = os.Readlink(function)
	}
	card, _, _ := strings.Cut(filepath.Base(bus), ".")
	cards.Lock()
	defer cards.Unlock()
	if cards.budgets[card] == nil {
		cards.budgets[card] = new(budget)
	}
	return cards.budgets[card]
}
