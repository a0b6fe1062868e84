package packet

// StandbyReason is the Reason of the gaps in which a sniffer stood by. No buffer or filter would have prevented them.
const StandbyReason = "the sniffer stood by, to stay within its budget"

// NoSourceReason is that of the gaps of a port with the source none.
const NoSourceReason = "no frames are captured on this port"

// HoleReason is that of the gaps between the frames that a recorder kept of a time which it had otherwise overwritten.
const HoleReason = "only some flows' last frames were kept"
