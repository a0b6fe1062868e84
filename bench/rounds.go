//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
)

// interleave calls measure once a round for each of n tools, in an order
// that changes, so that passing load on the machine favours none of them.
func (s *setup) interleave(ctx context.Context, n int, measure func(round, reader int) error) error {
	random := rand.New(rand.NewPCG(1, 1))
	for round := range s.rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, s.rounds)
		for _, reader := range random.Perm(n) {
			err := measure(round, reader)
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
