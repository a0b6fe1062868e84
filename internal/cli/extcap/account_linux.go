package extcap

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// onlyRootCanChange looks at a file and at each folder above it. The path holds no links. A sticky folder such as /tmp
// is no exception: once it has been cleaned, anyone can put a program at that path.
func onlyRootCanChange(path string) bool {
	info, err := os.Lstat(path)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || stat.Uid != 0 || info.Mode()&0o022 != 0 {
		return false
	}
	return path == filepath.Dir(path) || onlyRootCanChange(filepath.Dir(path))
}

func runAs(account *user.User, messages io.Writer, program string, args ...string) error {
	groups, _ := account.GroupIds() // The user's own group is enough for a home folder.
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return err
		}
		ids = append(ids, uint32(id))
	}
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + account.HomeDir, "USER=" + account.Username, "PATH=" + os.Getenv("PATH")}
	cmd.Dir, cmd.Stderr = "/", messages
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("that failed for %s (%w): run it without sudo, from a copy of rocecap that this user can run", account.Username, err)
	}
	return nil
}
