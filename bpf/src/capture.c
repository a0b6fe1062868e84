// The programs: parse, filter, truncate and stamp each frame, then hand it on untouched.
#include "emit.h"
#include "match.h"

// TC_ACT_UNSPEC and TCX_NEXT: later programs and filters still run.
#define TC_CONTINUE (-1)
#define KEEP_ALL 0xffffffff

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// The bytes that each filter keeps; 0 means through the last transport header.
SETTING __u32 snaps[MAX_FILTERS];

// Returns the most that any matching filter keeps. Not static, for the same
// reason as run_many_steps.
__noinline __u32 longest_snap(__u32 filters, __u32 headers)
{
	__u32 longest = 0;

	for (__u32 i = 0; i < MAX_FILTERS && i < filter_count; i++) {
		__u32 snap = snaps[i] ?: headers;
		if (filters >> i & 1 && snap > longest)
			longest = snap;
	}
	return longest;
}

static __always_inline __u32 bytes_to_keep(const struct frame *frame, const struct roce *roce, __u32 filters)
{
	__u32 headers = header_end(roce) + (frame->has_stripped_tag ? VLAN_TAG_LEN : 0);

	if (roce->is_cm)
		return KEEP_ALL;
	if (filter_count == 1)
		return snaps[0] ?: headers;
	return longest_snap(filters, headers);
}

static __always_inline void capture(void *ctx, bool is_xdp, enum direction direction)
{
	struct frame frame = view_frame(ctx, is_xdp, direction);
	struct cpu_counts *count = only_entry(&counts);
	struct roce roce = {}; // or the compiler may spill an unset register, which the verifier refuses

	if (!count)
		return;
	count->seen++;
	if (!parse_roce(&frame, &roce))
		return;
	count->roce++;

	__u32 filters = match(&frame, &roce);
	// CM messages go on whole whatever the filter, so that a file can explain its connections.
	if (!filters && !roce.is_cm)
		return;
	count_each(count->matched, filters);

	// The verifier does not follow values through a map. With those and a fresh view
	// of the frame, it checks emit once rather than for each path through the parser.
	count->keep = bytes_to_keep(&frame, &roce, filters);
	count->filters = filters;
	barrier();
	frame = view_frame(ctx, is_xdp, direction);
	if (!emit(&frame, count, count->filters, count->keep))
		count_drop(count->filters);
}

SEC("tc")
int rocecap_in(struct __sk_buff *skb)
{
	capture(skb, false, DIRECTION_IN);
	return TC_CONTINUE;
}

SEC("tc")
int rocecap_out(struct __sk_buff *skb)
{
	capture(skb, false, DIRECTION_OUT);
	return TC_CONTINUE;
}

SEC("xdp.frags")
int rocecap_xdp(struct xdp_md *xdp)
{
	capture(xdp, true, DIRECTION_IN);
	return XDP_PASS;
}
