// Pause frames. The parser must agree with roce.ParsePause on every input, and
// the budget with internal/source's.
#pragma once

#include "unwrap.h"

#define ETHERTYPE_MAC_CONTROL 0x8808
#define OPCODE_LINK_PAUSE 0x0001
#define OPCODE_PRIORITY_PAUSE 0x0101
#define PRIORITIES 8
#define PRIORITY_PAUSE_LEN 20
#define PAUSE_WINDOW_NS 1000000
#define PAUSES_IN_WINDOW 4

enum pause { NO_PAUSE, PAUSES, RESUMES };

struct pause_budget {
	__u64 window_start, taken;
};

// A frame resumes if it does so for any priority.
static __always_inline enum pause parse_pause_times(const struct frame *frame, __u32 offset, __be16 opcode)
{
	__be16 words[1 + PRIORITIES];
	__u32 zeros = 0;

	if (opcode == bpf_htons(OPCODE_LINK_PAUSE)) {
		if (!frame_load(frame, offset, words, sizeof(words[0])))
			return NO_PAUSE;
		return words[0] ? PAUSES : RESUMES;
	}
	if (opcode != bpf_htons(OPCODE_PRIORITY_PAUSE) || !frame_load(frame, offset, words, sizeof(words)))
		return NO_PAUSE;
#pragma unroll
	for (int i = 0; i < PRIORITIES; i++) {
		__u32 below = words[1 + i] - 1;
		opaque(below); // A branch for each priority would give the verifier 256 paths.
		zeros |= below >> 31 << i;
	}
	return zeros & bpf_ntohs(words[0]) ? RESUMES : PAUSES;
}

// Looks at the innermost frame, which parse_wrapped has left in inner.
static __always_inline enum pause parse_pause(struct frame frame, volatile struct inner *inner)
{
	__u32 start = inner->offset & INNER_OFFSET_MASK, offset = start + ETHERTYPE_OFFSET;
	__u32 tags = !start && frame.has_stripped_tag;
	__be16 words[2] __attribute__((aligned(4)));
	__u8 last;

	frame.end = inner->end;
	if (inner->type != bpf_htons(ETHERTYPE_ETHERNET))
		return NO_PAUSE;
#pragma unroll
	for (int i = 0; i <= MAX_VLAN_TAGS; i++) {
		if (!frame_read(&frame, offset, words, sizeof(words)))
			return NO_PAUSE;
		offset += sizeof(words);
		if (!is_vlan(words[0]))
			break;
		tags++;
	}
	if (words[0] != bpf_htons(ETHERTYPE_MAC_CONTROL) || tags > MAX_VLAN_TAGS)
		return NO_PAUSE;
	if (start && !frame_load(&frame, start + ETHERNET_LEN + PRIORITY_PAUSE_LEN - 1, &last, 1))
		return NO_PAUSE;
	return parse_pause_times(&frame, offset, words[1]);
}

// Once a window is full, one more frame may resume, so that thinning does not lengthen a pause.
static __always_inline bool affords(struct pause_budget *budget, enum pause pause)
{
	__u64 now = bpf_ktime_get_ns();

	if (now - budget->window_start >= PAUSE_WINDOW_NS)
		*budget = (struct pause_budget){.window_start = now};
	if (budget->taken >= PAUSES_IN_WINDOW + (pause == RESUMES))
		return false;
	budget->taken++;
	return true;
}
