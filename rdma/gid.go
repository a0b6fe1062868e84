package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/roce"
)

// GID is an entry of a port's GID table.
type GID struct {
	// Index is what applications are given, as in NCCL_IB_GID_INDEX.
	Index int
	GID   roce.GID
	// Type is "v1" or "v2" for RoCE, as show_gids has it, "ib" on an InfiniBand link, or "" if the kernel does not say.
	Type string
	// Netdev is the netdev that has the address, which may be a VLAN or a bond.
	Netdev string
}

// noGUID is how an InfiniBand port shows an unused slot.
var noGUID = roce.GID{0xfe, 0x80}

// longestHole is how many unused slots in a row end a scan. It is the size of mlx5's whole table, and skips most of
// Soft-RoCE's 1,024 slots, which the kernel fills from the bottom.
const longestHole = 256

// readGIDs returns what it could read, along with any error.
func (p Port) readGIDs() ([]GID, error) {
	indexes, err := numbered(p.dir(), "gids")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the GIDs of %s: %w", p, cause(err))
	}
	gids, err := p.readGIDSlots(indexes)
	if len(gids) > 0 {
		gidExtents.Lock()
		defer gidExtents.Unlock()
		gidExtents.ports[p.dir()] = gidExtent{gids[len(gids)-1].Index + 1, time.Now()}
	}
	return gids, err
}

func (p Port) readGIDSlots(indexes []int) ([]GID, error) {
	dir := p.dir()
	var gids []GID
	var firstErr error
	unreadable := 0
	for _, index := range indexes {
		if len(gids) > 0 && index > gids[len(gids)-1].Index+longestHole {
			break
		}
		slot := strconv.Itoa(index)
		text, err := readAttribute(dir, "gids", slot)
		if errors.Is(err, syscall.EINVAL) { // an unused slot, on some kernels
			continue
		}
		addr, parseErr := netip.ParseAddr(text)
		if err = cmp.Or(err, parseErr); err != nil {
			firstErr = cmp.Or(firstErr, cause(err))
			unreadable++
			continue
		}
		if gid := roce.GIDFrom(addr); gid != (roce.GID{}) && gid != noGUID {
			gids = append(gids, GID{
				Index: index, GID: gid,
				Type:   p.gidType(attribute(dir, "gid_attrs", "types", slot)),
				Netdev: attribute(dir, "gid_attrs", "ndevs", slot),
			})
		}
	}
	if firstErr != nil {
		return gids, fmt.Errorf("%d of the GIDs of %s: %w", unreadable, p, firstErr)
	}
	return gids, nil
}

func (p Port) gidType(text string) string {
	switch {
	case p.InfiniBand:
		return "ib"
	case text == "IB/RoCE v1":
		return "v1"
	case text == "RoCE v2":
		return "v2"
	}
	return text
}

// gidExtents remembers how far each port's table is in use, by the port's folder.
var gidExtents = struct {
	sync.Mutex
	ports map[string]gidExtent
}{ports: map[string]gidExtent{}}

type gidExtent struct {
	end     int
	scanned time.Time
}

// currentGIDs is readGIDs for frequent use. A table has up to 1,024 files, nearly all unused, and the kernel gives
// a new GID the lowest free slot. So between full scans it reads only until a few slots past the last one in use.
func (p Port) currentGIDs() []GID {
	const margin, fullScanInterval = 4, 5 * time.Minute
	gidExtents.Lock()
	extent := gidExtents.ports[p.dir()]
	gidExtents.Unlock()
	var gids []GID
	if time.Since(extent.scanned) < fullScanInterval {
		indexes := make([]int, extent.end+margin)
		for i := range indexes {
			indexes[i] = i
		}
		gids, _ = p.readGIDSlots(indexes) // Devices reports what cannot be read
	}
	if len(gids) == 0 || gids[len(gids)-1].Index >= extent.end {
		gids, _ = p.readGIDs()
	}
	return gids
}

// addresses returns each of the port's GIDs once, though the table has one entry for each RoCE version.
func (p Port) addresses() []netip.Addr {
	var addrs []netip.Addr
	for _, gid := range p.currentGIDs() {
		if addr := gid.GID.Addr().Unmap(); !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
