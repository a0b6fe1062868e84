package rdma

import (
	"reflect"
	"testing"
)

func TestLinksAreBeneathAllOthers(t *testing.T) {
	all := netdevs{
		{name: "eth0"}, {name: "eth1"}, {name: "bond0", lower: []string{"eth0", "eth1"}}, {name: "bond0.5", lower: []string{"bond0"}},
		{name: "br0", carriers: []string{"bond0.5", "tap0"}}, {name: "tap0"}, {name: "vxlan4", repeats: true},
	}
	for i := range all {
		all[i].isUp, all[i].isEthernet = true, true
	}
	all = append(all, netdev{name: "down", isEthernet: true}, netdev{name: "ib0", isUp: true})
	want := []Link{
		{"eth0", []string{"eth0", "bond0", "bond0.5", "br0"}}, {"eth1", []string{"eth1", "bond0", "bond0.5", "br0"}}, {"tap0", []string{"br0", "tap0"}},
	}
	if got := all.links(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}
