// The filter. Each field's lookup yields the set of tests that its value
// satisfies, at a cost that the length of the lists does not change; a short
// branching program then turns the union into the filters that match.
#pragma once

#include "flows.h"

#define FEW_STEPS 4

struct prefix {
	__u32 bits;
	struct gid gid;
};

// The tests that a GID satisfies in each role, as indexes into sets.
struct gid_sets {
	__u32 as_src, as_dst;
};

struct branch {
	__u32 next, grant;
};

struct step {
	struct test_set test;
	struct branch no, yes;
};

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct prefix);
	__type(value, struct gid_sets);
} prefixes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct step);
} steps SEC(".maps");

// The first page of each field's table, or 0 if no test reads the field.
struct roots {
	__u32 listed_qpns, qpn, opcode, syndrome, traffic_class, version, vlan, pkey, cm, psn;
};

struct plan {
	struct roots roots;
	__u32 tests_src_gid, tests_dst_gid;
	__u32 listed_flows; // the first page of flows.h's bitmap, or 0 if there are no flows
	__u32 tests_datagrams;
	__u32 step_count;
	__u32 always; // the filters that are empty
	__u32 pauses; // the filters that select pause frames
};

SETTING struct plan plan;

static __always_inline void test_field(struct test_set *passed, __u32 root, __u32 value)
{
	if (root && value != ABSENT)
		add_set(passed, table_entry(root, value));
}

// QPNs and PSNs have 24 bits, so their tables have three levels, with equal pages shared.
static __always_inline void test_wide_field(struct test_set *passed, __u32 root, __u32 value)
{
	__u32 middle = table_entry(root, value >> 2 * PAGE_BITS);
	__u32 leaf = table_slot(middle, value >> PAGE_BITS);

	add_set(passed, table_slot(leaf, value));
}

// A bitmap comes first, so that any QPN that is not listed costs one read.
static __always_inline void test_qpn(struct test_set *passed, __u32 qpn)
{
	if (table_bit(plan.roots.listed_qpns, qpn))
		test_wide_field(passed, plan.roots.qpn, qpn);
}

static __always_inline void test_gid(struct test_set *passed, const struct gid *gid, bool is_src)
{
	struct prefix key = {.bits = 8 * sizeof(*gid), .gid = *gid};
	struct gid_sets *found = bpf_map_lookup_elem(&prefixes, &key);

	if (found)
		add_set(passed, is_src ? found->as_src : found->as_dst);
}

static __always_inline __u32 run_steps(const struct test_set *passed)
{
	__u32 filters = 0, at = 0;

	for (__u32 i = 0; i < plan.step_count; i++) {
		struct step *step = bpf_map_lookup_elem(&steps, &at);
		if (!step)
			break;
		__u64 holds = 0;
#pragma unroll
		for (int word = 0; word < SET_WORDS; word++)
			holds |= step->test.words[word] & passed->words[word];
		const struct branch *branch = holds ? &step->yes : &step->no;
		filters |= branch->grant;
		at = branch->next;
	}
	return filters;
}

// Not static, so that the verifier walks a long loop once rather than once for
// each path through the parser. Pointer arguments would need Linux 5.12.
__noinline __u32 run_many_steps(__u64 word0, __u64 word1, __u64 word2, __u64 word3)
{
	const struct test_set passed = {{word0, word1, word2, word3}};

	return run_steps(&passed);
}

// Returns a bit for each filter that selects the frame.
static __always_inline __u32 match(const struct frame *frame, const struct roce *roce)
{
	struct test_set passed = {};

	if (!plan.step_count)
		return plan.always;
	if (plan.roots.qpn)
		test_qpn(&passed, roce->qpn);
	if (plan.roots.psn)
		test_wide_field(&passed, plan.roots.psn, bpf_ntohl(roce->psn) & 0xffffff);
	if (plan.listed_flows)
		test_connections(&passed, plan.listed_flows, roce);
	if (plan.tests_datagrams)
		test_datagrams(&passed, plan.listed_flows, roce, read_source_qpn(frame, roce));
	if (plan.tests_src_gid)
		test_gid(&passed, &roce->src, true);
	if (plan.tests_dst_gid)
		test_gid(&passed, &roce->dst, false);
	if (plan.roots.syndrome)
		test_field(&passed, plan.roots.syndrome, read_syndrome(frame, roce));
	test_field(&passed, plan.roots.opcode, roce->opcode);
	test_field(&passed, plan.roots.traffic_class, roce->traffic_class);
	test_field(&passed, plan.roots.version, roce->version);
	test_field(&passed, plan.roots.vlan, roce->vlans[0]);
	test_field(&passed, plan.roots.vlan, roce->vlans[1]);
	test_field(&passed, plan.roots.pkey, roce->pkey);
	test_field(&passed, plan.roots.cm, roce->is_cm);
	if (plan.step_count <= FEW_STEPS)
		return plan.always | run_steps(&passed);
	return plan.always | run_many_steps(passed.words[0], passed.words[1], passed.words[2], passed.words[3]);
}
