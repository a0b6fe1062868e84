// The tables from a field's value to the set of tests that it satisfies.
#pragma once

#include "base.h"

#define SET_WORDS 4
#define PAGE_BITS 6
#define PAGE_SLOTS (1 << PAGE_BITS)

struct test_set {
	__u64 words[SET_WORDS];
};

struct table_page {
	__u32 slots[PAGE_SLOTS];
};

// The loader sizes the maps of the filter, and fills them before the program exists.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct test_set);
} sets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct table_page);
} pages SEC(".maps");

// Page 0 and set 0 are all zeros, so a failed lookup satisfies nothing.
static __always_inline __u32 table_slot(__u32 page_index, __u32 value)
{
	struct table_page *page = bpf_map_lookup_elem(&pages, &page_index);

	return page ? page->slots[value % PAGE_SLOTS] : 0;
}

static __always_inline __u32 table_entry(__u32 root, __u32 value)
{
	return table_slot(root + (value >> PAGE_BITS), value);
}

static __always_inline void add_set(struct test_set *passed, __u32 index)
{
	struct test_set *set = bpf_map_lookup_elem(&sets, &index);

	if (!set)
		return;
#pragma unroll
	for (int i = 0; i < SET_WORDS; i++)
		passed->words[i] |= set->words[i];
}

static __always_inline bool table_bit(__u32 root, __u32 value)
{
	return table_entry(root, value / 32) >> value % 32 & 1;
}
