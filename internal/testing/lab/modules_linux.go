package lab

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// bootModules reach the host's files.
var bootModules = []string{"virtio_pci", "9pnet_virtio", "9p"}

// guestModules are all the others that a guest can load. A kernel may have some built in, or lack them.
var guestModules = []string{
	"veth", "bridge", "8021q", "bonding", "macvlan", "dummy", "tun",
	"sch_ingress", "sch_netem", "cls_bpf", "cls_u32", "cls_matchall", "act_gact", "act_mirred", "xsk_diag",
	"nf_tables", "nft_numgen", "crc32_generic", "crc32c_generic",
	"rdma_rxe", "rdma_ucm", "ib_uverbs", "ib_umad", "mlx5_ib",
	"nvme_rdma", "nvmet_rdma", "loop", "brd", "overlay", "crct10dif_generic", "crc64_rocksoft_generic",
}

// keepModules copies the wanted modules, and those that they depend on, into a tree for modprobe -d.
func keepModules(unpacked, kept, release string) error {
	to := filepath.Join(kept, "lib", "modules", release)
	if err := os.MkdirAll(to, 0o755); err != nil {
		return err
	}
	paths := map[string]string{}
	err := filepath.WalkDir(unpacked, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if strings.HasPrefix(entry.Name(), "modules.") {
			return os.Rename(path, filepath.Join(to, entry.Name()))
		}
		if name, _, isModule := strings.Cut(entry.Name(), ".ko"); isModule {
			paths[moduleName(name)] = path
		}
		return nil
	})
	if err != nil {
		return err
	}
	for wanted := slices.Concat(bootModules, guestModules); len(wanted) > 0; wanted = wanted[1:] {
		name := moduleName(wanted[0])
		from, pending := paths[name]
		if !pending {
			continue
		}
		delete(paths, name)
		module := filepath.Join(to, name+".ko")
		if err := decompress(from, module); err != nil {
			return err
		}
		depends, err := output(to, "modinfo", "--field", "depends", module)
		if err != nil {
			return err
		}
		wanted = append(wanted, strings.Split(strings.TrimSpace(depends), ",")...)
	}
	_, err = output(kept, "depmod", "--basedir", kept, release)
	return err
}

func moduleName(name string) string { return strings.ReplaceAll(name, "-", "_") }

// decompress spares the guest the work, which is slow under emulation.
func decompress(from, to string) error {
	program, compressed := map[string]string{".xz": "xz", ".zst": "zstd"}[filepath.Ext(from)]
	if !compressed {
		return os.Rename(from, to)
	}
	module, err := output("", program, "--decompress", "--stdout", from)
	return errors.Join(err, os.WriteFile(to, []byte(module), 0o644))
}
