package ibdump

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// A packet socket gets the memory that the slots would have had.
	slotSize        = 8 << 10
	minSocketBuffer = 4 << 20
	maxSocketBuffer = 1 << 30
)

// target finds the port, and refuses the flags that cannot apply to it.
func (j Job) target() (rdma.Target, error) {
	name := strings.TrimSpace(j.Device)
	if name == "" {
		devices, err := rdma.Devices()
		if err != nil {
			return rdma.Target{}, err
		}
		if len(devices) == 0 {
			return rdma.Target{}, errors.New("this host has no RDMA device: load its driver, or use 'rocecap capture -i NETDEV'")
		}
		name = devices[0].Name
	}
	t, err := rdma.Resolve(name)
	switch {
	case err != nil:
		return t, err
	case t.Device == nil:
		return t, fmt.Errorf("%q has no RDMA device: name one that 'rocecap devices' lists, or use 'rocecap capture -i NETDEV'", name)
	case name == t.Device.Name:
		if t, err = rdma.Resolve(name + ":" + strconv.Itoa(cmp.Or(j.Port, 1))); err != nil {
			return t, err
		}
	case j.Port != 0 && j.Port != t.Port.Number:
		return t, fmt.Errorf("%q is port %d, but -i says %d: leave -i out", name, t.Port.Number, j.Port)
	}
	if t.Port.InfiniBand && j.ERF == ERFNever {
		return t, fmt.Errorf("%s is an InfiniBand port, whose frames need an ERF header: leave --erf out", t.Port)
	}
	return t, nil
}

func (j Job) request(t rdma.Target, notify func(string)) source.Request {
	return source.Request{
		Targets: []string{t.Port.String()}, Unfiltered: true, Notify: notify,
		Slots: j.Slots, BufferSize: min(max(int64(j.Slots)*slotSize, minSocketBuffer), maxSocketBuffer),
	}
}
