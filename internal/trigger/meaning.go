package trigger

import "math"

// Class returns the class that a port's counter is in, or "".
func Class(counter string) string {
	for class := range classes {
		if selects(class, counter) {
			return class
		}
	}
	return ""
}

// PortBytes returns the bytes received and sent according to a port's counters, if they tell.
func PortBytes(counters map[string]uint64) (bytes [2]uint64, ok bool) {
	for _, way := range byteCounters {
		bytes, ok = [2]uint64{}, true
		for i, names := range way.directions {
			for _, name := range names {
				value, have := counters[name]
				// Without extended counters, InfiniBand's stop at 32 bits.
				ok = ok && have && value != math.MaxUint32
				bytes[i] += way.unit * value
			}
		}
		if ok {
			break
		}
	}
	return bytes, ok
}

// NetdevBytes returns the bytes that a netdev has received and sent.
func NetdevBytes(netdev string) (bytes [2]uint64, ok bool) {
	var links linkStatistics
	defer links.close()
	bytes[0], bytes[1], ok = links.bytes(netdev)
	return bytes, ok
}
