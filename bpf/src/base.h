// What every part of the programs needs: the kernel's types and access to a frame.
#pragma once

#include <stdbool.h>

#include <linux/bpf.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_FILTERS 32
#define NO_END 0xffffffff

// A setting is fixed before loading, so the verifier deletes the code that it
// makes unreachable.
#define SETTING volatile const

// Hides a value's origin from the compiler, which would otherwise rewrite a
// check into a form that the verifier cannot follow.
#define opaque(value) asm volatile("" : "+r"(value))

#define min(a, b) ((a) < (b) ? (a) : (b))

// The kernel's own work evicts a program from the CPU's caches between two
// frames, so it pays to keep the common frame's instructions together.
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

enum direction { DIRECTION_IN = 1, DIRECTION_OUT = 2 };

// A frame at either hook. is_xdp and is_bound are constants in each program.
struct frame {
	void *ctx;
	const void *data, *data_end; // the linear area
	__u32 end; // of the packet that wraps the frame, or NO_END
	bool is_xdp, is_bound;
	__u8 direction;
	// A VLAN tag that the NIC or the stack holds outside the bytes.
	bool has_stripped_tag;
	__be16 stripped_type;
	__u16 stripped_tci;
};

// Reads the context afresh, so that the verifier forgets what it had learned of the frame.
static __always_inline void look_at(struct frame *frame)
{
	barrier();
	frame->end = NO_END;
	if (frame->is_xdp) {
		const struct xdp_md *xdp = frame->ctx;
		frame->data = (void *)(long)xdp->data;
		frame->data_end = (void *)(long)xdp->data_end;
		return;
	}
	const struct __sk_buff *skb = frame->ctx;
	frame->data = (void *)(long)skb->data;
	frame->data_end = (void *)(long)skb->data_end;
	frame->has_stripped_tag = skb->vlan_present;
	frame->stripped_type = skb->vlan_proto;
	frame->stripped_tci = skb->vlan_tci;
}

static __always_inline __u32 frame_length(const struct frame *frame)
{
	if (frame->is_xdp)
		return bpf_xdp_get_buff_len(frame->ctx);
	return ((struct __sk_buff *)frame->ctx)->len;
}

// Reads any part of the frame. With a jumbo MTU, mlx5 leaves the linear area
// empty, and pulling the headers in would change the frame's buffers.
static __always_inline bool frame_load(const struct frame *frame, __u32 offset, void *to, __u64 size)
{
	if (offset + size > frame->end)
		return false;
	if (frame->is_xdp)
		return bpf_xdp_load_bytes(frame->ctx, offset, to, size) == 0;
	return bpf_skb_load_bytes(frame->ctx, offset, to, size) == 0;
}

// Reads a header of constant size, without a call if it is in the linear area:
// under return-address mitigations a call costs more than all the parsing.
// It relies on the CPU to read unaligned words, as x86, arm64, POWER and s390 do.
static __always_inline bool frame_read(const struct frame *frame, __u64 offset, void *to, const __u64 size)
{
	const void *start = frame->data + offset;

	opaque(start);
	if (start + size > frame->data_end || offset + size > frame->end)
		return frame_load(frame, offset, to, size);
	__builtin_memcpy(__builtin_assume_aligned(to, 4), __builtin_assume_aligned(start, 4), size);
	return true;
}
