// Package standin runs programs on a made-up host with ConnectX adapters, for
// tests and the benchmark. It needs Linux, root, a C compiler and verbs.h.
//
// The host is a private mount and network namespace with a made-up
// /sys/class/infiniband and /dev/infiniband, and a stand-in libibverbs.so.1
// (see the lib folder). The library is as strict as the drivers are known to
// be, and stricter where a mistake would lose frames. It is no evidence of
// what hardware does. Machine.LoadDriver adds the kernel's side: RDMA netlink,
// ethtool counters, and what each reading costs the firmware.
//
//	device := standin.ConnectX5(0) // mlx5_0, with the netdev eth0
//	device.Ports[0].Feed = standin.Feed{Frames: testenv.Frames(t, path)}
//	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{device}})
//	cmd := exec.Command(testenv.Binary(t), "capture", "-d", "mlx5_0", "-c", "5")
//	cmd.Stdout = &out
//	err := m.Run(cmd)
package standin
