// The accounts of one interface. They outlive a change of filters.
#pragma once

#include "base.h"
#include "clock.h"
#include "pause.h"
#include "unwrap.h"
#include "wakeup.h"

// Both hooks run with bottom halves off, so plain additions are safe.
struct cpu_counts {
	__u64 seen, roce, pauses, context_dropped;
	struct wakeup wakeup;
	struct nic_clock nic_clock;
	// Of the frame in hand. keep counts bytes as they were on the wire, a stripped tag included.
	__u32 filters, keep;
	struct inner inner;
	struct pause_budget pause_budget;
	__u64 matched[MAX_FILTERS], dropped[MAX_FILTERS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct cpu_counts);
} counts SEC(".maps");

// Matching frames dropped on any CPU. Each record carries the current total,
// which puts a gap in its place even if the next frame comes on another CPU.
// The section makes it a map of its own, which the loader keeps.
static volatile __u32 drop_total SEC(".data.drop_total");

SETTING __u32 filter_count;

static __always_inline void *only_entry(void *map)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

static __always_inline void count_each(__u64 counters[MAX_FILTERS], __u32 filters)
{
	counters[0] += filters & 1;
	for (__u32 i = 1; i < MAX_FILTERS && i < filter_count; i++)
		counters[i] += filters >> i & 1;
}

// Not static, for the same reason as run_many_steps.
__noinline int count_drop(__u32 filters)
{
	struct cpu_counts *count = only_entry(&counts);

	if (!count)
		return 0;
	if (!filters) {
		count->context_dropped++;
		return 0;
	}
	count_each(count->dropped, filters);
	__sync_fetch_and_add(&drop_total, 1);
	return 0;
}
