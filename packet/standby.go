package packet

// StandbyReason is the Reason of the gaps in which a sniffer stood by. No buffer or filter would have prevented them.
const StandbyReason = "the sniffer stood by, to stay within its budget"
