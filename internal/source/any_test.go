package source

import (
	"slices"
	"testing"

	"github.com/rocecap/rocecap/rdma"
)

func TestAnyLeavesAHardwarePortToItsSniffer(t *testing.T) {
	links := []rdma.Link{{Name: "lo"}, {Name: "ens1"}, {Name: "eth0", Above: []string{"eth0", "eth0.5"}}}
	devices := map[string]*rdma.Device{"ens1": {Name: "mlx5_0"}, "eth0": {Name: "rxe0", Software: true}}
	got := anyTargets([]string{"mlx5_0:1", "rxe0:1"}, links, func(name string) (rdma.Target, error) { return rdma.Target{Device: devices[name]}, nil })
	if want := []string{"mlx5_0:1", "rxe0:1", "lo", "eth0"}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if got := (&Request{Links: links}).tapped("eth0.5"); !slices.Equal(got, []string{"eth0"}) {
		t.Errorf("a software port on a VLAN is captured on %v", got)
	}
}
