package source

import (
	"fmt"
	"net"
	"slices"

	"github.com/rocecap/rocecap/loader"
	"github.com/rocecap/rocecap/packet"
)

// Open starts capturing, and returns lines for the user, such as which source
// it chose and why. On failure it leaves nothing attached.
func Open(request Request) (packet.Source, []string, error) {
	mode := loader.ModeTC
	if request.Kind == XDP {
		mode = loader.ModeXDP
	}
	var targets []loader.Target
	var notices []string
	for _, name := range request.Targets {
		netdev, err := findNetdev(name)
		if err != nil {
			return nil, nil, err
		}
		target := loader.Target{Index: netdev.Index, Name: netdev.Name, Mode: mode}
		if netdev.Flags&net.FlagLoopback != 0 && mode == loader.ModeTC {
			target.Mode = loader.ModeTCIngress
		}
		if slices.Contains(targets, target) {
			continue
		}
		targets = append(targets, target)
		if request.Kind == Auto {
			notices = append(notices, netdev.Name+": chose source tc, which sees both directions and does not disturb the link")
		}
		if netdev.Flags&net.FlagUp == 0 {
			notices = append(notices, fmt.Sprintf("%[1]s is down: nothing will arrive until 'ip link set %[1]s up'", netdev.Name))
		}
	}
	source, err := openKernel(loader.Options{
		Targets:    targets,
		Selections: []loader.Selection{{Filter: request.Filter, Snap: request.Snap}},
		BufferSize: request.BufferSize,
	})
	if err != nil {
		return nil, nil, err
	}
	return source, notices, nil
}
