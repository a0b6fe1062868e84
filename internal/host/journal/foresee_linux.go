package journal

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/kprobe"
	"github.com/rocecap/rocecap/internal/host/privilege"
)

// Foresee is Check without attaching anything, so its ModeProbes means only that nothing known is in the way.
func Foresee() Status {
	status := Status{Mode: ModeProbes}
	if err := obstacle(coreModule); err != nil {
		return Status{Mode: ModeListing, Reason: err.Error()}
	}
	if err := obstacle(devxModule); err == nil {
		status.Modules = []string{devxModule}
	} else if moduleInode(devxModule) != 0 {
		status.Notes = []string{"the calls of " + devxModule + " are not followed: " + err.Error()}
	}
	return status
}

// FollowsDEVX reports whether the QPs that are made through mlx5's firmware commands are seen.
func (s Status) FollowsDEVX() bool { return slices.Contains(s.Modules, devxModule) }

func obstacle(module string) error {
	if err := missing(module); err != nil {
		return err
	}
	if !privilege.Has(unix.CAP_SYS_ADMIN) && (kprobe.NeedsAdmin() || !privilege.Has(unix.CAP_BPF) || !privilege.Has(unix.CAP_PERFMON)) {
		return explain(os.ErrPermission)
	}
	return nil
}
