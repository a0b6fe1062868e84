package recorder

// bulkHeaderBytes is about what the ring takes for the headers of a frame of a long message, on one of a hundred connections.
const bulkHeaderBytes = 16

// RingSize returns how much of a recorder's memory is the rings of all frames.
func RingSize(memory int64, workers int) int64 {
	workers = max(workers, 1)
	return int64(workers) * int64(layoutOf(int(memory)/workers, tableFor(workers)).ring)
}

// Capacity returns about how many frames of long messages the rings hold, if they keep so many bytes of each payload.
func Capacity(memory int64, workers, payload int) int64 {
	return RingSize(memory, workers) / int64(bulkHeaderBytes+payload)
}
