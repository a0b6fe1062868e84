// The programs: parse, filter, truncate and stamp each frame, then hand it on
// untouched. Only on a mirror port do RoCE frames end here.
#include "emit.h"
#include "match.h"
#include "plain.h"
#include "redirect.h"
#include "unwrap.h"

// TC_ACT_UNSPEC and TCX_NEXT: later programs and filters still run.
#define TC_CONTINUE (-1)
#define KEEP_ALL (1 << 30)

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// The bytes of the inner frame that each filter keeps; 0 means through the last transport header.
SETTING __u32 snaps[MAX_FILTERS];
SETTING bool is_mirror;
// Pause frames that no filter selects go on as evidence, within a budget.
SETTING bool keeps_pauses;

enum outcome { NOT_ROCE, SEEN, REDIRECTED };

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
	__u32 tag = frame->has_stripped_tag ? VLAN_TAG_LEN : 0;
	__u32 wrappers = roce->inner_offset ? roce->inner_offset + tag : 0;
	__u32 headers = header_end(roce) + tag - wrappers;

	if (roce->is_cm)
		return KEEP_ALL;
	if (filter_count == 1)
		return wrappers + (snaps[0] ?: headers);
	return wrappers + longest_snap(filters, headers);
}

// A pause frame is copied whole, and always goes on to the host.
static __always_inline void capture_pause(struct frame *frame, struct cpu_counts *count)
{
	look_at(frame);
	enum pause pause = parse_pause(*frame, &count->inner);

	if (pause == NO_PAUSE || (!plan.pauses && !affords(&count->pause_budget, pause)))
		return;
	count->pauses += plan.pauses != 0;
	count_each(count->matched, plan.pauses);
	count->keep = KEEP_ALL;
	count->filters = plan.pauses;
	if (!emit(frame, count) && plan.pauses)
		count_drop(plan.pauses);
}

// Counts a RoCE frame. If it is to be kept, notes for which filters, and how much of it.
static __always_inline bool select(const struct frame *frame, struct cpu_counts *count, const struct roce *roce, __u32 filters)
{
	count->roce++;
	// CM messages go on whole whatever the filter, so that a file can explain its connections.
	if (!filters && !roce->is_cm)
		return false;
	count_each(count->matched, filters);
	// The verifier does not follow values through a map. With those and a fresh look
	// at the frame, it checks the copy once rather than for each path through the parser.
	count->keep = bytes_to_keep(frame, roce, filters);
	count->filters = filters;
	return true;
}

static __always_inline bool select_plain(const struct frame *frame, struct cpu_counts *count, const struct plain *plain)
{
	struct roce roce = {};

	measure_plain(frame, plain, &roce);
	if (likely(!plan.step_count))
		return select(frame, count, &roce, plan.always);
	read_plain(frame, plain, &roce);
	return select(frame, count, &roce, match(frame, &roce));
}

static __always_inline bool parse_any(struct frame *frame, struct cpu_counts *count, struct roce *roce)
{
	look_at(frame);
	if (parse_roce(frame, roce))
		return true;
	look_at(frame);
	return parse_wrapped(frame, &count->inner, roce);
}

static __always_inline enum outcome capture(struct frame frame)
{
	struct cpu_counts *count = only_entry(&counts);
	bool is_redirected = frame.is_xdp && redirects;
	struct plain plain;

	if (!count)
		return NOT_ROCE;
	count->seen++;
	look_at(&frame);
	ask_for_tag(&frame);
	if (likely(find_plain(&frame, &plain))) {
		if (!select_plain(&frame, count, &plain))
			return SEEN;
		barrier();
		if (!is_redirected && likely(emit_short(&frame, count)))
			return SEEN;
	} else {
		struct roce roce = {}; // or the compiler may spill an unset register, which the verifier refuses
		if (!parse_any(&frame, count, &roce)) {
			if (plan.pauses || keeps_pauses)
				capture_pause(&frame, count);
			return NOT_ROCE;
		}
		if (!select(&frame, count, &roce, match(&frame, &roce)))
			return SEEN;
	}
	barrier();
	if (is_redirected && redirect(&frame, count))
		return REDIRECTED;
	if (!emit(&frame, count))
		count_drop(count->filters);
	return SEEN;
}

SEC("tc")
int rocecap_in(struct __sk_buff *skb)
{
	capture((struct frame){.ctx = skb, .direction = DIRECTION_IN});
	return TC_CONTINUE;
}

SEC("tc")
int rocecap_out(struct __sk_buff *skb)
{
	capture((struct frame){.ctx = skb, .direction = DIRECTION_OUT});
	return TC_CONTINUE;
}

static __always_inline int capture_xdp(struct xdp_md *xdp, bool is_bound)
{
	enum outcome outcome = capture((struct frame){.ctx = xdp, .is_xdp = true, .is_bound = is_bound, .direction = DIRECTION_IN});

	if (outcome == REDIRECTED)
		return XDP_REDIRECT;
	return is_mirror && outcome == SEEN ? XDP_DROP : XDP_PASS;
}

SEC("xdp.frags")
int rocecap_xdp(struct xdp_md *xdp)
{
	return capture_xdp(xdp, false);
}

SEC("xdp.frags")
int rocecap_bound(struct xdp_md *xdp)
{
	return capture_xdp(xdp, true);
}
