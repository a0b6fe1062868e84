// The short path through the parser. It takes only a plain frame: RoCEv2 with at most one 802.1Q tag in
// its bytes, no IP options, and its headers in the linear area. On those it must agree with parse.h.
#pragma once

#include "parse.h"

#define IPV4_WITHOUT_OPTIONS 0x45

// Offsets, which are constants to the verifier on each path.
struct plain {
	__u64 type; // the ethertype just ahead of the IP header
	__u64 transport;
};

static __always_inline __be16 type_at(const struct frame *frame, __u64 offset)
{
	return *(const __be16 *)(frame->data + offset);
}

static __always_inline bool is_plain_ipv4(const struct ipv4 *ip)
{
	return ip->version_length == IPV4_WITHOUT_OPTIONS && ip->protocol == PROTOCOL_UDP && is_first_ipv4(ip);
}

static __always_inline bool find_plain(const struct frame *frame, struct plain *plain)
{
	if (unlikely(frame->data + ETHERNET_LEN + sizeof(struct ipv4) + sizeof(struct transport) > frame->data_end))
		return false;
	plain->type = ETHERTYPE_OFFSET;
	if (unlikely(type_at(frame, plain->type) == bpf_htons(ETHERTYPE_VLAN)))
		plain->type += VLAN_TAG_LEN;

	__be16 type = type_at(frame, plain->type);
	__u64 ip = plain->type + sizeof(type);
	if (likely(type == bpf_htons(ETHERTYPE_IPV4) && is_plain_ipv4(frame->data + ip)))
		plain->transport = ip + sizeof(struct ipv4);
	else if (type == bpf_htons(ETHERTYPE_IPV6) && is_udp_ipv6(frame->data + ip))
		plain->transport = ip + sizeof(struct ipv6);
	else
		return false;

	const struct transport *header = frame->data + plain->transport;
	// A UD send may be a CM message, which takes a further read to tell.
	return likely((void *)(header + 1) <= frame->data_end && header->dst_port == bpf_htons(ROCE_PORT) &&
		      header->opcode != OPCODE_UD_SEND);
}

// Reads the fields that tell where the headers end.
static __always_inline void measure_plain(const struct frame *frame, const struct plain *plain, struct roce *roce)
{
	roce->bth_offset = plain->transport + UDP_LEN;
	roce->opcode = ((const struct transport *)(frame->data + plain->transport))->opcode;
}

// Reads the other fields, which only a filter needs.
static __always_inline void read_plain(const struct frame *frame, const struct plain *plain, struct roce *roce)
{
	const __be16 *type = frame->data + plain->type;

	roce->version = 2;
	roce->vlans[0] = plain->type == ETHERTYPE_OFFSET ? ABSENT : bpf_ntohs(type[-1]) & VLAN_ID_MASK;
	roce->vlans[1] = stripped_vlan(frame);
	if (plain->transport - plain->type == sizeof(*type) + sizeof(struct ipv4))
		take_ipv4((const void *)(type + 1), roce);
	else
		take_ipv6((const void *)(type + 1), roce);
	take_transport(frame->data + plain->transport, roce);
}
