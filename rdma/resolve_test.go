package rdma

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestResolve(t *testing.T) {
	onePort := func(name, netdev string, gids ...GID) Device {
		return Device{Name: name, Ports: []Port{{Device: name, Number: 1, Netdev: netdev, GIDs: gids}}}
	}
	h := host{
		devices: []Device{
			{Name: "mlx4_0", Ports: []Port{{Device: "mlx4_0", Number: 1}, {Device: "mlx4_0", Number: 2, Up: true}}},
			onePort("mlx5_bond_0", "e0"), onePort("mlx5_2", "e2", GID{Netdev: "br0"}), onePort("mlx5_3", "e3"), {Name: "odd"},
		},
		netdevs: netdevs{
			{name: "e0"}, {name: "e1"}, {name: "e2"}, {name: "e3", altNames: []string{"enp3"}}, {name: "br0"}, {name: "lo"},
			{name: "lag", isBond: true, lower: []string{"e0", "e1"}}, {name: "lag.5", lower: []string{"lag"}},
			{name: "split", isBond: true, lower: []string{"e2", "e3"}},
		},
	}
	for name, want := range map[string]string{
		"mlx4_0": "mlx4_0:2  []",
		" mlx4_0:1 "://nolint:gocritic // the stray spaces are under test
		"mlx4_0:1  []",
		"mlx4_0/1":    "mlx4_0:1  []",
		"mlx5_bond_0": "mlx5_bond_0:1 e0 [e0 e1]",
		"lag.5":       "mlx5_bond_0:1 lag.5 [e0 e1]",
		"e1":          "mlx5_bond_0:1 e1 [e1]",
		"mlx5_2":      "mlx5_2:1 e2 [e2]",
		"enp3":        "mlx5_3:1 e3 [e3]",
		"br0":         "mlx5_2:1 br0 [br0]",
		"lo":          ":0 lo [lo]",
		"split":       "split spans several RDMA ports: name those that you want of mlx5_2:1, mlx5_3:1",
		"mlx4_0:3":    `absent: mlx4_0 has no port "3": it has mlx4_0:1, mlx4_0:2`,
		"odd":         "absent: odd shows no ports",
		"mxl5_3:1":    `absent: no RDMA device or interface "mxl5_3:1": did you mean mlx5_3? this host has mlx4_0, `,
		"\x1b[2J\nx":  `absent: no RDMA device or interface "\x1b[2J\nx": this host has`,
	} {
		target, err := h.resolve(name)
		got := fmt.Sprint(target.Port, " ", target.Netdev, " ", target.Netdevs)
		if errors.Is(err, os.ErrNotExist) {
			got = "absent: " + err.Error()
		} else if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q: got %s, want %s", name, got, want)
		}
	}
}
