// Turns a NIC's timestamps into CLOCK_MONOTONIC. Nothing need synchronise the
// two clocks: the frame that waited least shows how far apart they are.
#pragma once

#include <linux/types.h>

// A longer wait means that the NIC's clock was set. The reader allows for this much.
#define LONGEST_WAIT_NS 1000000
// The clocks may drift apart by 1 part in 2^12.
#define DRIFT_SHIFT 12

struct nic_clock {
	__u64 offset, updated;
	__u64 next_try; // when to ask again a driver that had no timestamp
};

// The result is at most now, and at least LONGEST_WAIT_NS before.
static inline __attribute__((always_inline)) __u64 from_nic_time(struct nic_clock *clock, __u64 stamp, __u64 now)
{
	__u64 offset = clock->offset + ((now - clock->updated) >> DRIFT_SHIFT);
	__u64 waited = now - stamp - offset; // huge if negative

	if (waited > LONGEST_WAIT_NS)
		offset = now - stamp;
	// Whole steps only, or frequent frames would round the drift away.
	if (offset != clock->offset) {
		clock->offset = offset;
		clock->updated = now;
	}
	return stamp + offset;
}
