// The tests of lqpn, pid and comm. A flow's key has a scope in place of its
// local GID, so that a QP needs no key for each GID of its port.
#pragma once

#include "parse.h"
#include "table.h"

// A bitmap of this many bits, by QPN, spares most other frames any hashing.
#define FLOW_BITMAP_BITS (1 << 20)

// The first three are filter.Role's values.
enum form { FORM_IN, FORM_OUT, FORM_DATAGRAM, FORM_OUT_TO_PEER };

struct scope {
	__u32 id;
	__u32 forms; // a bit for each form that the scope has keys of
};

// One scope stands for this GID alone, and one for it and its port's others.
struct local_gid {
	struct scope own, shared;
};

struct flow_key {
	__u32 scope;
	__u32 form_and_qpn;
	struct gid peer;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct gid);
	__type(value, struct local_gid);
} locals SEC(".maps");

// The values are indexes into sets.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct flow_key);
	__type(value, __u32);
} flows SEC(".maps");

static __always_inline void test_scope(struct test_set *passed, const struct scope *scope, enum form form, __u32 qpn,
				       const struct roce *roce)
{
	if (!(scope->forms & 1 << form))
		return;
	struct flow_key key = {.scope = scope->id, .form_and_qpn = form << 24 | qpn};
	if (form == FORM_OUT_TO_PEER)
		key.peer = roce->dst;
	__u32 *set = bpf_map_lookup_elem(&flows, &key);
	if (set)
		add_set(passed, *set);
}

static __always_inline void test_form(struct test_set *passed, const struct local_gid *local, enum form form, __u32 qpn,
				      const struct roce *roce)
{
	test_scope(passed, &local->own, form, qpn, roce);
	test_scope(passed, &local->shared, form, qpn, roce);
}

// Takes a copy, which lets the compiler keep the parser's results off the stack.
static __always_inline const struct local_gid *find_local(struct gid gid)
{
	return bpf_map_lookup_elem(&locals, &gid);
}

static __always_inline void test_connections(struct test_set *passed, __u32 bitmap, const struct roce *roce)
{
	const struct local_gid *local;

	if (!table_bit(bitmap, roce->qpn % FLOW_BITMAP_BITS))
		return;
	if ((local = find_local(roce->dst)))
		test_form(passed, local, FORM_IN, roce->qpn, roce);
	if ((local = find_local(roce->src))) {
		test_form(passed, local, FORM_OUT, roce->qpn, roce);
		test_form(passed, local, FORM_OUT_TO_PEER, roce->qpn, roce);
	}
}

static __always_inline void test_datagrams(struct test_set *passed, __u32 bitmap, const struct roce *roce, __u32 source_qpn)
{
	if (source_qpn == ABSENT || !table_bit(bitmap, source_qpn % FLOW_BITMAP_BITS))
		return;
	const struct local_gid *local = find_local(roce->src);
	if (local)
		test_form(passed, local, FORM_DATAGRAM, source_qpn, roce);
}
