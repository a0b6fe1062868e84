//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
)

// interleave calls measure once a round for each of n contestants, in an order
// that changes, so that a noisy spell or a neighbour favours none of them.
func (s *setup) interleave(ctx context.Context, n int, measure func(round, contestant int) error) error {
	random := rand.New(rand.NewPCG(1, 1))
	for round := range s.rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, s.rounds)
		for _, contestant := range random.Perm(n) {
			err := measure(round, contestant)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
