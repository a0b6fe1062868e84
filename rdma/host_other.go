//go:build !linux

package rdma

func readNetdevs() (netdevs, error) { return nil, nil }

func request(command, bool, func(attributes), ...field) error { return errNoNetlink }

func netdevSpeed(string) (bitsPerSecond float64, mtu int) { return 0, 0 }
