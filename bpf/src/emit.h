// Copies a frame into a record.
#pragma once

#include "count.h"
#include "driver.h"
#include "parse.h"
#include "rings.h"

// Package ring reads this layout.
struct record {
	__u64 time; // CLOCK_MONOTONIC
	__u32 length, captured;
	__u32 filters;
	__u32 drop_total;
	__u16 interface;
	__u8 direction;
	__u8 data_offset;
	// The frame starts here if a VLAN tag was put back, and else at data.
	__u8 headroom[VLAN_TAG_LEN];
	__u8 data[];
};

SETTING __u16 interface;

// In a kernel ring, a reservation's size must be a constant to the verifier, so emit
// rounds frames up to one of these. They fit headers, CM messages and each RoCE MTU.
#define ROOM_COUNT 16
SETTING __u32 rooms[ROOM_COUNT] = {
	96, 128, 192, 256, 384, 448, 704, 1216, 1600, 2240, 3072, 4288, 6144, 9280, 16384, 65600,
};

static __always_inline void restore_tag(const struct frame *frame, struct record *record, __u32 keep)
{
	__u32 *words = (__u32 *)record->headroom;

	words[0] = words[1];
	words[1] = words[2];
	words[2] = words[3];
	((__be16 *)&words[3])[0] = frame->stripped_type;
	((__be16 *)&words[3])[1] = bpf_htons(frame->stripped_tci);
	record->data_offset = __builtin_offsetof(struct record, headroom);
	record->length += VLAN_TAG_LEN;
	record->captured = min(record->captured + VLAN_TAG_LEN, keep);
}

// The most bytes that are copied without a helper.
#define SHORT_COPY 256

struct chunk {
	__u64 words[4];
};

static __always_inline void copy_chunk(const struct frame *frame, struct record *record, __u64 offset)
{
	const struct chunk *from = frame->data + offset;

	opaque(from);
	if (likely((void *)(from + 1) <= frame->data_end)) // as is_short has seen
		*(struct chunk *)(record->data + offset) = *from;
}

// A few chunks cost less than a helper call. tail is where the last one starts. The first two may overlap.
static __always_inline bool is_short(const struct frame *frame, __u64 tail)
{
	return tail <= SHORT_COPY - sizeof(struct chunk) && frame->data + tail + sizeof(struct chunk) <= frame->data_end;
}

// Counts down to a constant, since older verifiers cannot see that a loop up to a variable ends.
static __always_inline void copy_short(const struct frame *frame, struct record *record, __u64 tail)
{
#pragma nounroll
	for (__s64 offset = tail; offset > 0;) {
		copy_chunk(frame, record, offset);
		offset -= sizeof(struct chunk);
		opaque(offset);
	}
	copy_chunk(frame, record, 0);
}

// The reader's time order relies on the stamp following the reservation.
static __always_inline void stamp(const struct frame *frame, struct cpu_counts *count, struct record *record)
{
	record->time = arrival_time(frame, &count->nic_clock);
	record->drop_total = drop_total;
}

// Completes and submits a record that has its bytes, its lengths and its stamp.
static __always_inline void finish(const struct frame *frame, struct cpu_counts *count, struct reservation reservation, __u64 size)
{
	struct record *record = reservation.record;

	record->filters = count->filters;
	record->interface = interface;
	record->direction = frame->direction;
	record->data_offset = __builtin_offsetof(struct record, data);
	if (unlikely(frame->has_stripped_tag))
		restore_tag(frame, record, count->keep);
	submit(reservation, size, is_wakeup_due(&count->wakeup, size, record->time));
}

// The short path, for a few bytes of the linear area and a lane with room. A lane's record needs no
// constant size, so it is only as long as the bytes. If this fails, the frame is left to emit.
static __always_inline bool emit_short(struct frame *frame, struct cpu_counts *count)
{
	if (!lane_size)
		return false;
	struct lane *lane = own_lane();
	__u64 length = frame_length(frame), keep = count->keep;
	__u64 tail = min(keep, length) - sizeof(struct chunk);

	opaque(tail);
	look_at(frame);
	if (unlikely(!is_short(frame, tail)))
		return false;
	__u64 size = (sizeof(struct record) + tail + sizeof(struct chunk) + 7) & ~7;
	struct reservation reservation = reserve_in_lane(lane, size, &count->wakeup);
	struct record *record = reservation.record;
	if (unlikely(!record))
		return false;
	record->length = length;
	record->captured = tail + sizeof(struct chunk);
	copy_short(frame, record, tail);
	stamp(frame, count, record);
	finish(frame, count, reservation, size);
	return true;
}

// Fails if no ring has room.
static __always_inline bool emit(struct frame *frame, struct cpu_counts *count)
{
	look_at(frame);
	__u32 length = frame_length(frame), keep = count->keep;
	__u64 copied = min(keep, length);
	__u64 room = 0;

	opaque(copied);
	for (int i = 0; i < ROOM_COUNT; i++) {
		room = rooms[i];
		if (copied <= room)
			break;
	}
	opaque(room);

	__u64 size = sizeof(struct record) + room;
	struct reservation reservation = reserve(size, &count->wakeup);
	struct record *record = reservation.record;
	if (!record)
		return false;
	stamp(frame, count, record);

	// Older verifiers see that the size is not 0 only in this form.
	__u64 last = copied - 1;
	opaque(last);
	if (last >= room)
		last = room - 1;
	opaque(last);
	copied = last + 1;
	__u64 tail = copied - sizeof(struct chunk);
	opaque(tail);
	if (is_short(frame, tail)) {
		copy_short(frame, record, tail);
	} else if (!frame_load(frame, 0, record->data, copied)) {
		discard(reservation, size);
		return false;
	}
	record->length = length;
	record->captured = copied;
	finish(frame, count, reservation, size);
	return true;
}
