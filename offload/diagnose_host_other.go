//go:build !linux

package offload

import "github.com/rocecap/rocecap/rdma"

func readHostState(*rdma.Device) hostState { return hostState{} }
