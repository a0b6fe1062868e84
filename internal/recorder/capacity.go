package recorder

// bulkHeaderBytes is about what the ring takes for the headers of a frame of a long message, on one of a hundred connections.
const bulkHeaderBytes = 16

// RingSize returns how much of a recorder's memory is the ring of all frames.
func RingSize(memory int64) int64 { return int64(layoutOf(int(memory), wholeTable).ring) }

// Capacity returns about how many frames of long messages the ring holds, if it keeps so many bytes of each payload.
func Capacity(memory int64, payload int) int64 { return RingSize(memory) / int64(bulkHeaderBytes+payload) }
