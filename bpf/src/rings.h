// Where records go: this CPU's own memory or, when that is full, the shared ring.
#pragma once

#include "wakeup.h"

#define RING_HEADER_LEN 8
#define CACHE_LINE 64
// A record may run this far past the end of a lane, instead of wrapping.
#define LANE_SLACK (10 << 10)

struct ring {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} shared_ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__array(values, struct ring);
} cpu_rings SEC(".maps");

// A lane is a ring with one writer, laid out as the kernel's are but written
// without a lock or a call. It needs stores to be seen in order, which BPF
// cannot ask for before Linux 5.12, so only x86 has lanes; others have cpu_rings.
struct lane {
	volatile __u64 producer __attribute__((aligned(CACHE_LINE)));
	volatile __u64 consumer __attribute__((aligned(CACHE_LINE)));
	__u8 data[] __attribute__((aligned(CACHE_LINE)));
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct lane)); // and the data, which the loader adds
} lanes SEC(".maps");

// A power of two, or 0 without lanes.
SETTING __u32 lane_size;

struct reservation {
	void *record;
	volatile __u32 *lane_header; // NULL if the record is in a kernel ring
};

static __always_inline struct lane *own_lane(void)
{
	__u32 cpu = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&lanes, &cpu);
}

// The size must be a multiple of 8.
static __always_inline struct reservation reserve_in_lane(struct lane *lane, __u64 size, struct wakeup *wakeup)
{
	__u64 capacity = lane_size;
	__u64 total = RING_HEADER_LEN + size;

	if (unlikely(!lane || total > LANE_SLACK))
		return (struct reservation){};
	__u64 at = lane->producer, consumer = lane->consumer;
	note_consumer(wakeup, consumer);
	if (unlikely(at + total - consumer > capacity))
		return (struct reservation){};
	__u8 *start = lane->data + (at & (capacity - 1));
	volatile __u32 *header = (__u32 *)start;
	*header = BPF_RINGBUF_BUSY_BIT;
	lane->producer = at + total;
	return (struct reservation){start + RING_HEADER_LEN, header};
}

// The size must be a multiple of 8, and a constant to the verifier.
static __always_inline struct reservation reserve(__u64 size, struct wakeup *wakeup)
{
	struct reservation own = {};

	if (lane_size) {
		own = reserve_in_lane(own_lane(), size, wakeup);
	} else {
		__u32 cpu = bpf_get_smp_processor_id();
		void *ring = bpf_map_lookup_elem(&cpu_rings, &cpu);
		if (ring)
			own.record = bpf_ringbuf_reserve(ring, size, 0);
	}
	return own.record ? own : (struct reservation){bpf_ringbuf_reserve(&shared_ring, size, 0), NULL};
}

static __always_inline void discard(struct reservation r, __u64 size)
{
	if (r.lane_header)
		*r.lane_header = size | BPF_RINGBUF_DISCARD_BIT;
	else
		bpf_ringbuf_discard(r.record, BPF_RB_NO_WAKEUP);
}

static __always_inline void submit(struct reservation r, __u64 size, bool wake_reader)
{
	if (!r.lane_header) {
		bpf_ringbuf_submit(r.record, wake_reader ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
		return;
	}
	barrier();
	*r.lane_header = size;
	if (likely(!wake_reader))
		return;
	// A lane cannot be polled, so an empty record in the shared ring rings the bell.
	void *bell = bpf_ringbuf_reserve(&shared_ring, RING_HEADER_LEN, 0);
	if (bell)
		bpf_ringbuf_discard(bell, BPF_RB_FORCE_WAKEUP);
}
