package rdma

import (
	"strconv"
	"strings"
)

// Speed returns the bits a second of the target's link, and the MTU of its Ethernet netdev. Either is 0 if unknown.
func (t Target) Speed() (bitsPerSecond float64, mtu int) {
	if !t.Port.InfiniBand {
		bitsPerSecond, mtu = netdevSpeed(t.Netdev)
	}
	// A port that is down gives a made-up rate, and a software port rounds its netdev's to one of InfiniBand's.
	if t.Device != nil && !t.Device.Software && t.Port.Up {
		number, _, _ := strings.Cut(t.Port.Rate, " Gb/sec")
		if gigabits, err := strconv.ParseFloat(number, 64); err == nil && gigabits > 0 {
			bitsPerSecond = gigabits * 1e9
		}
	}
	return bitsPerSecond, mtu
}
