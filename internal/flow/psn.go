package flow

// PSNMask has the 24 bits of a PSN.
const PSNMask = 1<<24 - 1

// Window is the furthest that a PSN moves within one connection, READs aside.
const Window = 1 << 16

// Extended is a PSN that goes on counting where the wire's wraps, so that two compare as numbers.
type Extended interface{ ~int32 | ~int64 }

// Distance returns how far the PSN to is ahead of from, by the shorter way round.
func Distance(from, to uint32) int32 { return int32((to-from)<<8) >> 8 }

// Extend returns the number nearest to near whose low 24 bits are psn.
func Extend[T Extended](near T, psn uint32) T { return near + T(Distance(uint32(near), psn)) }

// Wire returns an extended PSN as frames carry it.
func Wire[T Extended](psn T) uint32 { return uint32(psn) & PSNMask }

// The path MTUs that exist.
const minMTU, maxMTU = 256, 4096

// EthernetPayload is the largest path MTU that fits the usual 1500 bytes. Every network carries less.
const EthernetPayload = 1024

// framesFor returns how many frames, and so PSNs, a message takes.
func framesFor(length uint32, mtu int) int32 {
	return int32(max(1, (int64(length)+int64(mtu)-1)/int64(mtu)))
}
