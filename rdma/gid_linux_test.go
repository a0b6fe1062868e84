package rdma

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestAddressesFollowATableWithHoles(t *testing.T) {
	makeTree(t, &classRoot, "infiniband/rxe0/ports/1/gids/0=fe80::1\ninfiniband/rxe0/ports/1/gids/40=::ffff:192.0.2.40")
	port := Port{Device: "rxe0", Number: 1}
	add := func(first, last int) {
		for slot := first; slot <= last; slot++ {
			must(t, os.WriteFile(filepath.Join(port.dir(), "gids", fmt.Sprint(slot)), fmt.Appendf(nil, "::ffff:192.0.2.%d", slot), 0o644))
		}
	}
	for _, step := range []struct{ first, last, want int }{{0, -1, 2}, {1, 1, 3}, {2, 60, 61}} {
		add(step.first, step.last)
		if got := port.addresses(); len(got) != step.want {
			t.Errorf("after adding slots %d to %d: %v, want %d addresses", step.first, step.last, got, step.want)
		}
	}
}
