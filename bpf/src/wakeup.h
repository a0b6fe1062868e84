// When a CPU wakes the reader, which otherwise looks by its own timer.
#pragma once

#include "base.h"

// The reader is woken once for this many bytes.
SETTING __u32 wakeup_bytes;
// After a silence this long, the reader may have stopped its timer.
#define LONG_SILENCE_NS 1000000000

struct wakeup {
	__u64 bytes, last_record_time;
	__u64 lane_consumer;
};

// If the reader has come by its timer, the bytes so far need no wake-up.
static __always_inline void note_consumer(struct wakeup *wakeup, __u64 consumer)
{
	if (likely(consumer == wakeup->lane_consumer))
		return;
	wakeup->lane_consumer = consumer;
	wakeup->bytes = 0;
}

static __always_inline bool is_wakeup_due(struct wakeup *wakeup, __u64 size, __u64 time)
{
	__s64 silence = time - wakeup->last_record_time;

	wakeup->last_record_time = time;
	wakeup->bytes += size;
	if (likely(wakeup->bytes < wakeup_bytes && silence < LONG_SILENCE_NS))
		return false;
	wakeup->bytes = 0;
	return true;
}
