package standin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// enter moves the calling thread into new namespaces, and sets them up.
func (m *Machine) enter() error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("making namespaces: %w", err)
	}
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	steps := []func() error{m.makeNetdevs, m.mountSys, m.mountDev}
	if m.host.NoLibrary {
		steps = append(steps, m.hideLibrary)
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

// bind shows source at target, which it makes if need be.
func bind(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else {
		err = writeFile(target, nil)
	}
	if err != nil {
		return err
	}
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

func (m *Machine) makeNetdevs() error {
	for _, d := range m.host.Devices {
		for _, p := range d.Ports {
			if p.Netdev == "" {
				continue
			}
			attrs := netlink.NewLinkAttrs()
			attrs.Name, attrs.HardwareAddr, attrs.MTU = p.Netdev, p.MAC, p.MTU
			veth := netlink.NewVeth(attrs)
			veth.PeerName = p.Netdev + "p"
			err := netlink.LinkAdd(veth)
			if err == nil && !p.Down {
				peer := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: veth.PeerName}}
				err = errors.Join(netlink.LinkSetUp(veth), netlink.LinkSetUp(peer))
			}
			if err != nil {
				return fmt.Errorf("making %s: %w", p.Netdev, err)
			}
		}
	}
	return nil
}

// mountSys mounts the new network namespace's sysfs, and covers parts of it.
func (m *Machine) mountSys() error {
	if err := mount("sysfs", "/sys", "sysfs", 0, ""); err != nil {
		return err
	}
	if err := bind("/sys/class/net", m.dir+"/sys/class/net"); err != nil {
		return err
	}
	for _, part := range []string{"/sys/class", "/sys/bus", "/sys/module"} {
		if err := os.MkdirAll(m.dir+part, 0o755); err != nil {
			return err
		}
		if err := bind(m.dir+part, part); err != nil {
			return err
		}
	}
	return nil
}

// mountDev makes a small /dev, in which each uverbs node is the null device.
func (m *Machine) mountDev() error {
	sources := map[string]string{}
	for _, name := range []string{"null", "zero", "full", "urandom", "shm"} {
		sources[name] = "/dev/" + name
	}
	for i, d := range m.host.Devices {
		if !d.NoNode {
			sources["infiniband/"+uverbsName(i)] = "/dev/null"
		}
	}
	for name, source := range sources {
		if err := bind(source, m.dir+"/dev/"+name); err != nil {
			return err
		}
	}
	links := tree{links: map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
	}}
	if err := links.write(m.dir); err != nil {
		return err
	}
	return bind(m.dir+"/dev", "/dev")
}

// hideLibrary lays whiteouts over the installed libibverbs, so that the
// dynamic loader says just what it does on a host without one.
func (m *Machine) hideLibrary() error {
	layer := m.dir + "/whiteouts"
	if err := os.Mkdir(layer, 0o755); err != nil {
		return err
	}
	if err := mount("tmpfs", layer, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, name := range []string{libraryName, "libibverbs.so"} {
		if err := unix.Mknod(filepath.Join(layer, name), unix.S_IFCHR, 0); err != nil {
			return err
		}
	}
	for _, pattern := range []string{"/usr/lib*/", "/usr/lib/*/", "/usr/local/lib*/"} {
		found, _ := filepath.Glob(pattern + libraryName)
		for _, path := range found {
			dir := filepath.Dir(path)
			if err := mount("overlay", dir, "overlay", unix.MS_RDONLY, "lowerdir="+layer+":"+dir); err != nil {
				return err
			}
		}
	}
	return nil
}
