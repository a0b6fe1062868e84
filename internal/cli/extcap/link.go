package extcap

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
)

// linkName is the program's name in Wireshark's folder. It is a link so that an upgrade needs no new install.
const linkName = "rocecap"

// readOurLink returns the target of a link that install made, "" if nothing is there, and an error for anything else.
func readOurLink(path string) (string, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		if target, err := os.Readlink(path); err != nil || leadsToRocecap(path, target) {
			return target, err
		}
	}
	return "", fmt.Errorf("%q is not a link to rocecap, so it is left alone: move it away first", path)
}

// leadsToRocecap accepts any build of this program, and one that has been removed.
func leadsToRocecap(link, target string) bool {
	info, err := os.Stat(link)
	if err != nil || !info.Mode().IsRegular() {
		return errors.Is(err, fs.ErrNotExist) && filepath.Base(target) == linkName
	}
	theirs, err := buildinfo.ReadFile(link)
	ours, ok := debug.ReadBuildInfo()
	return err == nil && ok && theirs.Path == ours.Path
}

func makeLink(path, program string) (changed bool, err error) {
	target, err := readOurLink(path)
	if err != nil || target == program {
		return false, err
	}
	if _, err := removeLink(path); err != nil {
		return false, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return false, err
	}
	return true, os.Symlink(program, path)
}

func removeLink(path string) (removed bool, err error) {
	if target, err := readOurLink(path); err != nil || target == "" {
		return false, err
	}
	return true, os.Remove(path)
}
