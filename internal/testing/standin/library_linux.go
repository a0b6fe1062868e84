package standin

import (
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const libraryName = "libibverbs.so.1"

//go:embed lib
var sources embed.FS

// library is the compiled stand-in. The user's cache keeps it between test packages.
var library = sync.OnceValues(func() ([]byte, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return compile()
	}
	names, _ := fs.Glob(sources, "lib/*")
	header, _ := os.ReadFile("/usr/include/infiniband/verbs.h")
	hash := sha256.New()
	hash.Write(header)
	for _, name := range names {
		text, _ := sources.ReadFile(name)
		hash.Write(text)
	}
	path := filepath.Join(cache, "rocecap-standin", fmt.Sprintf("%x.so", hash.Sum(nil)[:12]))
	if code, err := os.ReadFile(path); err == nil {
		return code, nil
	}
	code, err := compile()
	if partial := fmt.Sprint(path, os.Getpid()); err == nil && writeFile(partial, code) == nil {
		_ = os.Rename(partial, path) // a cache that cannot be written only costs time
	}
	return code, err
})

func compile() ([]byte, error) {
	dir, err := os.MkdirTemp("", "standin-build-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	units, _ := fs.Glob(sources, "lib/*.c")
	// Like the real library, it stays loaded: its threads outlive dlclose.
	cc := exec.Command("cc", append(units, "-O2", "-flto", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread", "-o", libraryName,
		"-Wl,-z,nodelete,-z,defs,-soname,"+libraryName+",--version-script,lib/versions.map")...)
	cc.Dir = dir
	if out, err := cc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("compiling the stand-in libibverbs: %w\n%s", err, out)
	}
	return os.ReadFile(filepath.Join(dir, libraryName))
}

// libraryFiles returns what lib/setup.c reads, by name.
func (h Host) libraryFiles() map[string][]byte {
	files := map[string][]byte{"journal": nil}
	var config []byte
	for i, d := range h.Devices {
		flows := slices.Contains([]string{"mlx4_core", "mlx5_core", "bnxt_en"}, d.Driver)
		config = fmt.Appendln(config, "device", d.Name, uverbsName(i), d.MaxReceives, bit(flows),
			d.Clock.KHz, d.Clock.Start, cmp.Or(d.Clock.Bits, 64), d.Clock.DriftPPM, cmp.Or(d.MaxScatter, 30), int(d.nullRegion()))
		for j, p := range d.Ports {
			f := p.Feed
			total := cmp.Or(f.Total, len(f.Frames)) * bit(len(f.Frames) > 0)
			config = fmt.Appendln(config, "port", bit(p.InfiniBand), bit(!p.Down), p.LID, p.MTU, int(h.flowErrno(d, p)),
				len(f.Frames), total, f.Interval.Nanoseconds(), f.Latency.Nanoseconds(), bit(f.Lossless), bit(f.Flood),
				bit(f.Paced && len(f.Frames) > 0), len(f.Occasional), f.PSNStep)
			for _, e := range f.Events {
				config = fmt.Appendln(config, "event", e.After, int(e.Kind))
			}
			var frames []byte
			for _, frame := range slices.Concat(f.Frames, f.Occasional) {
				frames = append(binary.NativeEndian.AppendUint32(frames, uint32(len(frame))), frame...)
			}
			files[fmt.Sprintf("%s.%d.frames", d.Name, j+1)] = frames
			files[progressName(d.Name, j+1)] = newProgressFile(!f.Hold)
		}
	}
	for _, f := range h.Failures {
		config = fmt.Appendln(config, "fail", f.Call, int(f.Errno), f.Nth)
	}
	files["config"] = config
	return files
}

func (h Host) flowErrno(d Device, p Port) syscall.Errno {
	steering, set := h.MLX4Parameters["log_num_mgm_entry_size"]
	switch {
	case d.Driver == "mlx5_core" && p.InfiniBand:
		return syscall.EOPNOTSUPP
	case d.Driver == "mlx4_core" && set && !strings.HasPrefix(steering, "-"):
		return syscall.ENXIO
	}
	return 0
}

func (d Device) nullRegion() NullRegion {
	if d.Driver != "mlx5_core" {
		return NullAbsent
	}
	return d.NullRegion
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}
