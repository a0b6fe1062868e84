// Hands a frame to its queue's AF_XDP socket, with what the program learned of it.
#pragma once

#include "count.h"
#include "driver.h"

// Goes just ahead of the frame. Package ring reads this layout.
struct label {
	__u64 time; // CLOCK_MONOTONIC
	__u32 filters;
	__u32 keep; // bytes as they were on the wire, a stripped tag included
	__be16 stripped_type; // or 0
	__be16 stripped_tci;
	__u32 unused;
};

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

SETTING bool redirects;

// Fails if the queue has no socket, or the driver no room for a label. The label
// becomes part of the frame, since not every kernel and driver carries metadata.
static __always_inline bool redirect(const struct frame *frame, struct cpu_counts *count)
{
	struct xdp_md *xdp = frame->ctx;

	if (bpf_redirect_map(&sockets, xdp->rx_queue_index, 0) != XDP_REDIRECT)
		return false;
	const struct label label = {
		.time = arrival_time(frame, &count->nic_clock),
		.filters = count->filters,
		.keep = count->keep,
		.stripped_type = frame->has_stripped_tag ? frame->stripped_type : 0,
		.stripped_tci = bpf_htons(frame->stripped_tci),
	};
	if (bpf_xdp_adjust_head(xdp, -(int)sizeof(label)))
		return false;
	struct label *start = (void *)(long)xdp->data;
	if ((void *)(start + 1) <= (void *)(long)xdp->data_end) // as it always is
		*start = label;
	return true;
}
