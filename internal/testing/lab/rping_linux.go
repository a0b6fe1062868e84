package lab

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// Rping connects from A to B through the connection manager, makes that many round trips of sends, RDMA reads and
// RDMA writes, checks the data, and disconnects.
func (Fabric) Rping(ctx context.Context, trips int) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	common := []string{"-a", B.Address, "-C", strconv.Itoa(trips), "-V"}
	server := exec.CommandContext(ctx, "rping", append(common, "-s")...)
	if err := server.Start(); err != nil {
		return err
	}
	err := awaitListener(ctx)
	if err == nil {
		client := exec.CommandContext(ctx, "rping", append(common, "-c", "-v", "-I", A.Address)...)
		out, clientErr := client.CombinedOutput()
		if made := strings.Count(string(out), "ping data"); clientErr != nil || made != trips {
			err = errors.Join(fmt.Errorf("rping made %d of %d trips: %s", made, trips, out), clientErr)
		}
	}
	if err != nil {
		cancel()
	}
	_ = server.Wait() // it takes the client's disconnect for an error at times
	return err
}

func awaitListener(ctx context.Context) error {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		ids, err := output("", "rdma", "resource", "show", "cm_id")
		if err != nil || strings.Contains(ids, "LISTEN") {
			return err
		}
	}
	return fmt.Errorf("wait for rping to listen: %w", ctx.Err())
}
