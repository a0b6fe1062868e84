// Package rdma tells what a host knows about its RDMA devices: their ports, netdevs, GIDs and counters, and their
// queue pairs with the processes that own them.
//
// It reads sysfs, RDMA netlink and /proc, and opens no device. Only BindCounters changes anything or needs a
// privilege. The package builds everywhere, and finds nothing off Linux.
package rdma
