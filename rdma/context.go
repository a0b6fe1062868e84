package rdma

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// Users returns the processes that have a device open, each once. A zero Owner stands for those that cannot be named, as
// in another pid namespace. Unlike QPs, it finds the users of DEVX and DC too, and asks the firmware nothing.
func Users(device string) ([]packet.Owner, error) {
	users, err := listUsers(device)
	if err != nil {
		return nil, fmt.Errorf("list the users of %s: %w", text.Line(device), err)
	}
	return users, nil
}

func listUsers(name string) (users []packet.Owner, err error) {
	device, err := deviceField(name)
	if err != nil {
		return nil, err
	}
	owners := processes{}
	add := func(entry attributes) {
		if owner := owners.of(entry); !owner.Kernel && !slices.Contains(users, owner) {
			users = append(users, owner)
		}
	}
	// A kernel that lists no contexts lists protection domains, and no QP is without one.
	if err = dumpTable(cmdContexts, attrContexts, add, device); errors.Is(err, syscall.EINVAL) {
		err = dumpTable(cmdPDs, attrPDs, add, device)
	}
	return users, err
}
