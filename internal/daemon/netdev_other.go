//go:build !linux

package daemon

func netdevIndex(string) int { return 0 }
