package lab

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Kernel is a series of Linux, such as "6.1".
type Kernel string

// The series that Debian 12 ships.
const (
	Linux61  Kernel = "6.1" // has no TCX
	Linux612 Kernel = "6.12"
)

// Kernels are the series that tests run on unless they choose.
var Kernels = []Kernel{Linux61, Linux612}

// Image is a kernel in the cache, ready to boot.
type Image struct {
	// Release is what uname -r prints in the guest.
	Release string
	series  Kernel
	dir     string
}

// String names the release, and says so if it only stands in for the series that was asked for.
func (i Image) String() string {
	if strings.HasPrefix(i.Release, string(i.series)+".") {
		return "Linux " + i.Release
	}
	return fmt.Sprintf("Linux %s, standing in for %s, which apt does not offer here", i.Release, i.series)
}

// Check reports what keeps this host from running guests.
func Check() error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the lab needs an x86-64 host, since guests run the host's programs")
	}
	for _, need := range []struct{ program, from string }{
		{qemu, "qemu-system-x86"}, {"busybox", "busybox-static"}, {"cpio", "cpio"}, {"depmod", "kmod"},
		{"xz", "xz-utils"}, {"apt-get", "apt"},
	} {
		if _, err := exec.LookPath(locate(need.program)); err != nil {
			return fmt.Errorf("the lab needs %s: install the Debian or Ubuntu package %s", need.program, need.from)
		}
	}
	return nil
}

// Fetch returns the kernel from the user's cache folder, where the first call puts it through apt.
// Several processes may call it at once.
func (k Kernel) Fetch() (Image, error) {
	if parts := numbers(string(k)); len(parts) != 2 || fmt.Sprintf("%d.%d", parts[0], parts[1]) != string(k) {
		return Image{}, fmt.Errorf("%q is not a kernel series: name one such as %s or %s", k, Linux61, Linux612)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return Image{}, err
	}
	cache = filepath.Join(cache, "rocecap-lab")
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return Image{}, err
	}
	// The name has a hash of the modules and the init script, so that changing them makes a new entry.
	recipe := sha256.Sum256(fmt.Append(nil, bootModules, guestModules, initScript))
	dir := filepath.Join(cache, fmt.Sprintf("%s-%x", k, recipe[:4]))

	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return Image{}, err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return Image{}, fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if _, err := os.Stat(dir); err != nil {
		if err := k.install(dir); err != nil {
			return Image{}, fmt.Errorf("fetch Linux %s: %w", k, err)
		}
	}
	release, err := os.ReadFile(filepath.Join(dir, "release"))
	return Image{Release: string(release), series: k, dir: dir}, err
}

// install makes dir appear whole or not at all.
func (k Kernel) install(dir string) error {
	work := dir + ".partial"
	unpacked, kept := filepath.Join(work, "unpacked"), filepath.Join(work, "kept")
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(kept, 0o755)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()

	release, err := k.download(work, unpacked)
	if err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(unpacked, "boot", "vmlinuz-"+release), filepath.Join(kept, "vmlinuz")); err != nil {
		return err
	}
	if err := keepModules(unpacked, kept, release); err != nil {
		return err
	}
	if err := writeInitrd(filepath.Join(work, "initrd"), kept, release); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(kept, "release"), []byte(release), 0o644); err != nil {
		return err
	}
	return os.Rename(kept, dir)
}

func (k Kernel) download(work, unpacked string) (release string, err error) {
	offered, err := output(work, "apt-cache", "pkgnames", "linux-")
	if err != nil {
		return "", err
	}
	release, packages, err := packagesFor(k, strings.Fields(offered))
	if err != nil {
		return "", err
	}
	if _, err := output(work, "apt-get", append([]string{"download", "-qq"}, packages...)...); err != nil {
		return "", err
	}
	files, err := os.ReadDir(work)
	if err != nil {
		return "", err
	}
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".deb" {
			continue
		}
		if _, err := output(work, "dpkg-deb", "--extract", file.Name(), unpacked); err != nil {
			return "", err
		}
	}
	return release, nil
}
