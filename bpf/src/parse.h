// The RoCE parser. It must agree with roce.Packet.Parse on every input.
#pragma once

#include "base.h"

#define ETHERNET_LEN 14
#define ETHERTYPE_OFFSET 12
#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_IPV6 0x86dd
#define ETHERTYPE_VLAN 0x8100
#define ETHERTYPE_ETHERNET 0x6558
#define ETHERTYPE_ROCE 0x8915
#define VLAN_TAG_LEN 4
#define VLAN_ID_MASK 0xfff
#define MAX_VLAN_TAGS 2
#define IPV4_OFFSET_MASK 0x1fff
#define PROTOCOL_UDP 17
#define UDP_LEN 8
#define ROCE_PORT 4791
#define BTH_LEN 12
#define OPCODE_UD_SEND 0x64
#define QPN_GSI 1
#define MAD_CLASS_OFFSET 21
#define MAD_CLASS_CM 0x07
#define ABSENT 0xffffffff

struct gid {
	__be32 words[4];
};

struct ipv4 {
	__u8 version_length;
	__u8 tos;
	__be16 total_length, id, fragment;
	__u8 ttl, protocol;
	__be16 checksum;
	__be32 src, dst;
};

// RoCEv1's GRH has this layout too.
struct ipv6 {
	__be32 version_class_label;
	__be16 payload_length;
	__u8 next_header, hop_limit;
	struct gid src, dst;
};

struct transport {
	// In RoCEv1 these bytes are the end of the GRH.
	__be16 src_port, dst_port, udp_length, udp_checksum;
	__u8 opcode, flags;
	__be16 pkey;
	__be32 qpn, psn;
};

struct roce {
	struct gid src, dst;
	__u32 inner_offset; // 0 without a wrapper
	__u32 bth_offset;
	__u32 vlans[MAX_VLAN_TAGS]; // ids in no order, or ABSENT
	__u32 version, traffic_class, opcode, pkey, qpn;
	__be32 psn; // with the byte ahead of it, as few filters read it
	__u32 is_cm;
};

struct opcode {
	__u8 header_length; // of the extension headers
	__u8 has_aeth;
	__u8 has_deth;
	__u8 padding; // a size of 3 would cost a multiplication
};

// Filled from package roce, so that the two parsers share one table.
SETTING struct opcode opcodes[256];

static __always_inline bool is_vlan(__be16 type)
{
	return type == bpf_htons(ETHERTYPE_VLAN) || type == bpf_htons(0x88a8) || type == bpf_htons(0x9100);
}

static __always_inline __u32 stripped_vlan(const struct frame *frame)
{
	return frame->has_stripped_tag ? frame->stripped_tci & VLAN_ID_MASK : ABSENT;
}

// Returns the ethertype after the tags, and moves *offset past it. After too
// many tags it is a tag's type, which no caller accepts.
static __always_inline __be16 parse_ethernet(const struct frame *frame, __u32 *offset, struct roce *roce)
{
	struct {
		__be16 end_of_mac;
		__be16 words[1 + 2 * MAX_VLAN_TAGS];
	} __attribute__((aligned(4))) header;
	const __be16 *words = header.words;

	if (!frame_read(frame, *offset + ETHERTYPE_OFFSET - sizeof(header.end_of_mac), &header, sizeof(header)))
		return 0;
	*offset += ETHERTYPE_OFFSET + sizeof(words[0]);
	roce->vlans[0] = ABSENT;
	roce->vlans[1] = stripped_vlan(frame);
	if (!is_vlan(words[0]))
		return words[0];

	*offset += VLAN_TAG_LEN;
	roce->vlans[0] = bpf_ntohs(words[1]) & VLAN_ID_MASK;
	if (!is_vlan(words[2]) || frame->has_stripped_tag)
		return words[2];

	*offset += VLAN_TAG_LEN;
	roce->vlans[1] = bpf_ntohs(words[3]) & VLAN_ID_MASK;
	return words[4];
}

static __always_inline struct gid mapped_gid(__be32 address)
{
	return (struct gid){{0, 0, bpf_htonl(0xffff), address}};
}

static __always_inline __u32 ipv4_length(const struct ipv4 *ip)
{
	return (ip->version_length & 0xf) * 4;
}

// Later fragments have no transport header.
static __always_inline bool is_first_ipv4(const struct ipv4 *ip)
{
	return ip->version_length >> 4 == 4 && ipv4_length(ip) >= sizeof(*ip) && !(ip->fragment & bpf_htons(IPV4_OFFSET_MASK));
}

static __always_inline bool is_udp_ipv6(const struct ipv6 *ip)
{
	return bpf_ntohl(ip->version_class_label) >> 28 == 6 && ip->next_header == PROTOCOL_UDP;
}

static __always_inline void take_ipv4(const struct ipv4 *ip, struct roce *roce)
{
	roce->src = mapped_gid(ip->src);
	roce->dst = mapped_gid(ip->dst);
	roce->traffic_class = ip->tos;
}

static __always_inline void take_ipv6(const struct ipv6 *ip, struct roce *roce)
{
	roce->src = ip->src;
	roce->dst = ip->dst;
	roce->traffic_class = bpf_ntohl(ip->version_class_label) >> 20 & 0xff;
}

static __always_inline void take_transport(const struct transport *header, struct roce *roce)
{
	roce->opcode = header->opcode;
	roce->pkey = bpf_ntohs(header->pkey);
	roce->qpn = bpf_ntohl(header->qpn) & 0xffffff;
	roce->psn = header->psn;
}

static __always_inline bool parse_ipv4(const struct frame *frame, __u32 offset, struct roce *roce)
{
	struct ipv4 ip;

	if (!frame_read(frame, offset, &ip, sizeof(ip)) || ip.protocol != PROTOCOL_UDP || !is_first_ipv4(&ip))
		return false;
	take_ipv4(&ip, roce);
	roce->bth_offset = offset + ipv4_length(&ip) + UDP_LEN;
	return true;
}

static __always_inline bool parse_ipv6_or_grh(const struct frame *frame, __u32 offset, struct roce *roce)
{
	struct ipv6 ip;

	if (!frame_read(frame, offset, &ip, sizeof(ip)))
		return false;
	take_ipv6(&ip, roce);
	roce->bth_offset = offset + sizeof(ip);
	if (roce->version == 1)
		return true;
	roce->bth_offset += UDP_LEN;
	return is_udp_ipv6(&ip);
}

static __always_inline bool parse_transport(const struct frame *frame, struct roce *roce)
{
	struct transport header;
	__u8 mad_class;

	if (!frame_read(frame, roce->bth_offset - UDP_LEN, &header, sizeof(header)))
		return false;
	if (roce->version == 2 && header.dst_port != bpf_htons(ROCE_PORT))
		return false;
	take_transport(&header, roce);
	roce->is_cm = roce->opcode == OPCODE_UD_SEND && roce->qpn == QPN_GSI &&
		      frame_load(frame, roce->bth_offset + MAD_CLASS_OFFSET, &mad_class, 1) &&
		      mad_class == MAD_CLASS_CM;
	return true;
}

static __always_inline bool parse_roce_at(const struct frame *frame, __u32 offset, __be16 type, struct roce *roce)
{
	roce->vlans[0] = roce->vlans[1] = ABSENT;
	if (type == bpf_htons(ETHERTYPE_ETHERNET))
		type = parse_ethernet(frame, &offset, roce);
	roce->version = type == bpf_htons(ETHERTYPE_ROCE) ? 1 : 2;
	if (type == bpf_htons(ETHERTYPE_IPV4)) {
		if (!parse_ipv4(frame, offset, roce))
			return false;
	} else if (type == bpf_htons(ETHERTYPE_IPV6) || type == bpf_htons(ETHERTYPE_ROCE)) {
		if (!parse_ipv6_or_grh(frame, offset, roce))
			return false;
	} else {
		return false;
	}
	return parse_transport(frame, roce);
}

static __always_inline bool parse_roce(const struct frame *frame, struct roce *roce)
{
	return parse_roce_at(frame, 0, bpf_htons(ETHERTYPE_ETHERNET), roce);
}

static __always_inline __u32 read_syndrome(const struct frame *frame, const struct roce *roce)
{
	__u8 aeth[4] __attribute__((aligned(4)));

	if (!opcodes[roce->opcode].has_aeth || !frame_read(frame, roce->bth_offset + BTH_LEN, aeth, sizeof(aeth)))
		return ABSENT;
	return aeth[0];
}

static __always_inline __u32 read_source_qpn(const struct frame *frame, const struct roce *roce)
{
	struct {
		__be32 qkey, source_qpn;
	} deth;

	if (!opcodes[roce->opcode].has_deth || !frame_read(frame, roce->bth_offset + BTH_LEN, &deth, sizeof(deth)))
		return ABSENT;
	return bpf_ntohl(deth.source_qpn) & 0xffffff;
}

static __always_inline __u32 header_end(const struct roce *roce)
{
	return roce->bth_offset + BTH_LEN + opcodes[roce->opcode].header_length;
}
