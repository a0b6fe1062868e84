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
// The reader is woken once for this many bytes, and otherwise by its own timer.
SETTING __u32 wakeup_bytes;
// After a silence this long, the reader may have stopped its timer.
#define LONG_SILENCE_NS 1000000000

// A reservation's size must be a constant to the verifier, so frames are
// rounded up to one of these. They fit headers, CM messages and each RoCE MTU.
#define ROOM_COUNT 16
#define SHORT_ROOM 256
SETTING __u32 rooms[ROOM_COUNT] = {
	96, 128, 192, 256, 384, 448, 704, 1216, 1600, 2240, 3072, 4288, 6144, 9280, 16384, 65600,
};

static __always_inline void restore_tag(const struct frame *frame, struct record *record)
{
	__u32 *words = (__u32 *)record->headroom;

	words[0] = words[1];
	words[1] = words[2];
	words[2] = words[3];
	((__be16 *)&words[3])[0] = frame->stripped_type;
	((__be16 *)&words[3])[1] = bpf_htons(frame->stripped_tci);
	record->data_offset = __builtin_offsetof(struct record, headroom);
	record->length += VLAN_TAG_LEN;
}

// Spares a helper call when only the start of a frame is kept. It fills the
// whole room, but the reader never looks past what is captured.
static __always_inline bool copy_short(const struct frame *frame, struct record *record, __u64 room)
{
	struct chunk {
		__u64 words[4];
	};
	const struct chunk *from = frame->data;
	struct chunk *to = (struct chunk *)record->data;

	opaque(from);
	if (room > SHORT_ROOM || (void *)from + room > frame->data_end)
		return false;
#pragma unroll
	for (__u64 i = 0; i < SHORT_ROOM / sizeof(*to); i++) {
		if (i * sizeof(*to) >= room)
			break;
		to[i] = from[i];
	}
	return true;
}

static __always_inline bool is_wakeup_due(struct cpu_counts *count, __u64 size, __u64 time)
{
	__s64 silence = time - count->last_record_time;

	count->last_record_time = time;
	count->bytes_since_wakeup += size;
	if (count->bytes_since_wakeup < wakeup_bytes && silence < LONG_SILENCE_NS)
		return false;
	count->bytes_since_wakeup = 0;
	return true;
}

// keep counts bytes as they were on the wire, a stripped tag included.
static __always_inline bool emit(const struct frame *frame, struct cpu_counts *count, __u32 filters, __u32 keep)
{
	__u32 *drops = only_entry(&drop_total);
	__u32 tag_length = frame->has_stripped_tag ? VLAN_TAG_LEN : 0;
	__u32 length = frame_length(frame);
	__u64 copied = keep < length ? keep : length;
	__u64 room = 0;

	if (!drops)
		return false;
	opaque(copied);
	for (int i = 0; i < ROOM_COUNT; i++) {
		room = rooms[i];
		if (copied <= room)
			break;
	}
	opaque(room);

	__u64 size = sizeof(struct record) + room;
	struct reservation reservation = reserve(size);
	struct record *record = reservation.record;
	if (!record)
		return false;
	// The reader's time order relies on the stamp following the reservation.
	record->time = arrival_time(frame, &count->nic_clock);
	record->drop_total = *drops;

	// Older verifiers see that the size is not 0 only in this form.
	__u64 last = copied - 1;
	opaque(last);
	if (last >= room)
		last = room - 1;
	opaque(last);
	copied = last + 1;
	if (!copy_short(frame, record, room) && !frame_load(frame, 0, record->data, copied)) {
		discard(reservation, size);
		return false;
	}
	record->length = length;
	record->captured = copied + tag_length < keep ? copied + tag_length : keep;
	record->filters = filters;
	record->interface = interface;
	record->direction = frame->direction;
	record->data_offset = __builtin_offsetof(struct record, data);
	if (frame->has_stripped_tag)
		restore_tag(frame, record);
	submit(reservation, size, is_wakeup_due(count, size, record->time));
	return true;
}
