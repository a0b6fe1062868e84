package recorder

// Capacity returns how many frames the ring of New(memory) holds, if kept bytes of each are added.
func Capacity(memory int64, kept int) int64 {
	return int64((layoutOf(int(memory), true).ring - stride) / footprint(kept))
}
