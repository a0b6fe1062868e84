// Finds the frame inside a switch's mirror wrappers. It must agree with
// roce.Packet.ParseWrapped on every input.
#pragma once

#include "parse.h"

#define MAX_WRAPPERS 3
// Above the start of any frame in that many wrappers.
#define INNER_OFFSET_MASK 0x1ff
#define PROTOCOL_GRE 47
#define GRE_LEN 4
#define GRE_CHECKSUM 0x8000
#define GRE_ROUTING_OR_VERSION 0x4007
#define GRE_KEY 0x2000
#define GRE_SEQUENCE 0x1000
#define GRE_ERSPAN 0x88be
#define GRE_ERSPAN3 0x22eb
#define GRE_SPECTRUM 0x8949
#define ERSPAN2_LEN 8
#define ERSPAN3_PLATFORM_LEN 8
#define ERSPAN3_ETHERNET 0
#define ERSPAN3_IP 2
#define SPECTRUM_LEN 22
#define VXLAN_PORT 4789
#define VXLAN_LINUX_PORT 8472
#define VXLAN_LEN 8

// Where a frame starts, and where the packet around it ends.
struct inner {
	__u32 offset, end;
	__be16 type; // an ethertype, or ETHERTYPE_ETHERNET
	// Of the IP packet in that frame.
	__u8 protocol;
	__u32 payload, payload_end;
};

// Returns the protocol of the IP packet at *offset, or 0, and moves on to its payload.
static __always_inline __u8 enter_ip(struct frame *frame, __be16 type, __u32 *offset)
{
	__u32 header, length;
	__u8 protocol;

	if (type == bpf_htons(ETHERTYPE_IPV4)) {
		struct ipv4 ip;
		if (!frame_read(frame, *offset, &ip, sizeof(ip)) || !is_first_ipv4(&ip))
			return 0;
		protocol = ip.protocol, header = ipv4_length(&ip), length = bpf_ntohs(ip.total_length);
	} else if (type == bpf_htons(ETHERTYPE_IPV6)) {
		struct ipv6 ip;
		if (!frame_read(frame, *offset, &ip, sizeof(ip)) || bpf_ntohl(ip.version_class_label) >> 28 != 6)
			return 0;
		protocol = ip.next_header, header = sizeof(ip), length = header + bpf_ntohs(ip.payload_length);
	} else {
		return 0;
	}
	// What follows the packet must not pass for the rest of a cut inner one.
	// Segmentation offload leaves the length unset.
	if (length > header && *offset + length < frame->end)
		frame->end = *offset + length;
	*offset += header;
	return protocol;
}

static __always_inline __be16 enter_erspan3(const struct frame *frame, __u32 *offset)
{
	__u8 header[12] __attribute__((aligned(4))), version;

	if (!frame_load(frame, *offset, header, sizeof(header)))
		return 0;
	*offset += sizeof(header) + (header[11] & 1) * ERSPAN3_PLATFORM_LEN;
	__u8 kind = header[10] >> 2 & 0x1f;
	if (kind == ERSPAN3_ETHERNET)
		return bpf_htons(ETHERTYPE_ETHERNET);
	if (kind != ERSPAN3_IP || !frame_load(frame, *offset, &version, 1))
		return 0;
	return version >> 4 == 6 ? bpf_htons(ETHERTYPE_IPV6) : bpf_htons(ETHERTYPE_IPV4);
}

// Returns the type of what the GRE or UDP header at *offset carries, or 0, and moves on to that.
static __always_inline __be16 enter_tunnel(const struct frame *frame, __u8 protocol, __u32 *offset)
{
	__be16 words[2] __attribute__((aligned(4)));

	if ((protocol != PROTOCOL_UDP && protocol != PROTOCOL_GRE) || !frame_read(frame, *offset, words, sizeof(words)))
		return 0;
	__u32 flags = bpf_ntohs(words[0]), type = bpf_ntohs(words[1]);
	if (protocol == PROTOCOL_UDP) {
		*offset += UDP_LEN + VXLAN_LEN;
		return type == VXLAN_PORT || type == VXLAN_LINUX_PORT ? bpf_htons(ETHERTYPE_ETHERNET) : 0;
	}
	if (flags & GRE_ROUTING_OR_VERSION)
		return 0;
	__u32 sequenced = flags / GRE_SEQUENCE & 1;
	*offset += GRE_LEN * (1 + (flags / GRE_CHECKSUM & 1) + (flags / GRE_KEY & 1) + sequenced);
	switch (type) {
	case ETHERTYPE_ETHERNET:
	case ETHERTYPE_IPV4:
	case ETHERTYPE_IPV6:
		return words[1];
	case GRE_SPECTRUM:
		*offset += SPECTRUM_LEN;
		return bpf_htons(ETHERTYPE_ETHERNET);
	case GRE_ERSPAN: // type I has no sequence number and no header
		*offset += sequenced * ERSPAN2_LEN;
		return bpf_htons(ETHERTYPE_ETHERNET);
	case GRE_ERSPAN3:
		return enter_erspan3(frame, offset);
	default:
		return 0;
	}
}

// Takes one wrapper off, if there is one.
static __always_inline bool peel(struct frame frame, volatile struct inner *inner)
{
	__u32 offset = inner->offset & INNER_OFFSET_MASK;
	__be16 type = inner->type;
	struct roce unused;

	frame.end = inner->end;
	if (type == bpf_htons(ETHERTYPE_ETHERNET))
		type = parse_ethernet(&frame, &offset, &unused);
	inner->protocol = enter_ip(&frame, type, &offset);
	inner->payload = offset;
	inner->payload_end = frame.end;

	// Through the map again, so that the tunnels are checked once for all IP headers.
	look_at(&frame);
	frame.end = inner->payload_end;
	offset = inner->payload & INNER_OFFSET_MASK;
	if (!(type = enter_tunnel(&frame, inner->protocol, &offset)))
		return false;
	inner->offset = offset;
	inner->type = type;
	inner->end = frame.end;
	return true;
}

// inner lies in a map, where the verifier does not follow it. Otherwise it would
// check each combination of wrappers by itself.
static __always_inline bool parse_wrapped(struct frame *frame, volatile struct inner *inner, struct roce *roce)
{
	inner->offset = 0;
	inner->type = bpf_htons(ETHERTYPE_ETHERNET);
	inner->end = frame->end;
	if (!peel(*frame, inner))
		return false;

	struct frame within = *frame;
	within.has_stripped_tag = false;
#pragma nounroll
	for (int depth = 1; depth < MAX_WRAPPERS; depth++) {
		if (!peel(within, inner))
			break;
	}
	within.end = frame->end = inner->end;
	roce->inner_offset = inner->offset & INNER_OFFSET_MASK;
	return parse_roce_at(&within, roce->inner_offset, inner->type, roce);
}
