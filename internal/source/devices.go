package source

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/rdma"
)

// sameLook is how close two looks at the devices must be to share a listing.
const sameLook = 20 * time.Millisecond

// listed is the latest listing, which the locators of all ports share.
var listed struct {
	sync.Mutex
	folders []os.FileInfo
	at      time.Time
}

// listDevices returns the devices' folders. One that is removed and added again is a new file.
func listDevices(fresh bool) []os.FileInfo {
	listed.Lock()
	defer listed.Unlock()
	if fresh || time.Since(listed.at) > sameLook {
		listed.folders, listed.at = nil, time.Now()
		entries, _ := os.ReadDir(rdma.DevicesDir())
		for _, entry := range entries {
			if info, err := os.Stat(filepath.Join(rdma.DevicesDir(), entry.Name())); err == nil {
				listed.folders = append(listed.folders, info)
			}
		}
	}
	return listed.folders
}

func sameDevices(a, b []os.FileInfo) bool {
	return slices.EqualFunc(a, b, func(x, y os.FileInfo) bool { return x.Name() == y.Name() && os.SameFile(x, y) })
}

// DeviceWatch notices RDMA devices that come, go or are renamed. Its zero value has seen none.
type DeviceWatch struct {
	folders []os.FileInfo
	recent  bool
}

// Changed reports a change since the last call, and again at the next call, since a device's folder appears before its ports.
func (w *DeviceWatch) Changed() bool {
	folders, before := listDevices(false), w.recent
	w.folders, w.recent = folders, !sameDevices(folders, w.folders)
	return w.recent || before
}
