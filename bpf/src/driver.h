// What a driver knows about a frame beyond its bytes. Only a program that is
// bound to the device may ask.
#pragma once

#include "base.h"
#include "clock.h"

extern int bpf_xdp_metadata_rx_timestamp(const struct xdp_md *xdp, __u64 *timestamp) __ksym __weak;
extern int bpf_xdp_metadata_rx_vlan_tag(const struct xdp_md *xdp, __be16 *type, __u16 *tci) __ksym __weak;

SETTING bool driver_has_time, driver_has_tag;

static __always_inline void ask_for_tag(struct frame *frame)
{
	__be16 type = 0;
	__u16 tci = 0;

	if (!frame->is_bound || !driver_has_tag || bpf_xdp_metadata_rx_vlan_tag(frame->ctx, &type, &tci))
		return;
	frame->has_stripped_tag = true;
	frame->stripped_type = type;
	frame->stripped_tci = tci;
}

#define TIMESTAMP_RETRY_NS 1000000

// The driver has a time only while somebody has turned timestamping on. Mostly
// nobody has, so a refusal spares the next frames the call.
static __always_inline __u64 arrival_time(const struct frame *frame, struct nic_clock *clock)
{
	__u64 now = bpf_ktime_get_ns(), stamp = 0;

	if (!frame->is_bound || !driver_has_time || now < clock->next_try)
		return now;
	if (!bpf_xdp_metadata_rx_timestamp(frame->ctx, &stamp) && stamp)
		return from_nic_time(clock, stamp, now);
	clock->next_try = now + TIMESTAMP_RETRY_NS;
	return now;
}
