package describe

import (
	"encoding/hex"
	"net/netip"

	"github.com/rocecap/rocecap/roce"
)

func (m members) cm(p *roce.Packet) members {
	if !p.IsCM() {
		return m
	}
	m = m.begin("cm")
	if kind, ok := p.CMKind(); ok {
		m = m.text("kind", kind.String()).number("attribute", uint64(kind))
	}
	cm, ok := p.CM()
	if !ok {
		return m.flag("truncated", true).end()
	}
	m = m.wide("transaction_id", cm.TransactionID)
	if cm.Kind < roce.CMReq || cm.Kind > roce.CMAPR {
		return m.end()
	}
	m = m.number("local_id", uint64(cm.LocalID))
	if cm.Kind != roce.CMReq && cm.Kind != roce.CMSIDRReq && cm.Kind != roce.CMSIDRRep {
		m = m.number("remote_id", uint64(cm.RemoteID))
	}
	m = append(m.cmBody(&cm).key("private_data"), '"')
	return members(append(hex.AppendEncode(m, cm.PrivateData), '"')).end()
}

func (m members) cmBody(cm *roce.CM) members {
	switch cm.Kind {
	case roce.CMReq:
		return m.service(cm).offer(cm).request(cm)
	case roce.CMRep:
		return m.offer(cm)
	case roce.CMRej:
		return m.number("subject", uint64(cm.Subject)).number("reason", uint64(cm.Reason)).text("reason_text", cm.Reason.String())
	case roce.CMMRA:
		return m.number("subject", uint64(cm.Subject)).number("service_timeout", uint64(cm.ServiceTimeout))
	case roce.CMDReq, roce.CMLAP:
		return m.number("remote_qpn", uint64(cm.QPN))
	case roce.CMSIDRReq:
		return m.service(cm).number("pkey", uint64(cm.PKey))
	case roce.CMSIDRRep:
		return m.service(cm).number("status", uint64(cm.Status)).number("local_qpn", uint64(cm.QPN)).number("qkey", uint64(cm.QKey))
	case roce.CMAPR:
		return m.number("status", uint64(cm.Status))
	default:
		return m
	}
}

func (m members) service(cm *roce.CM) members {
	m = m.wide("service_id", uint64(cm.ServiceID))
	if port, ok := cm.ServiceID.Port(); ok {
		m = m.number("port", uint64(port))
	}
	if src, dst, ok := cm.Addresses(); ok {
		m = m.ip("src_ip", src).number("src_port", uint64(src.Port())).ip("dst_ip", dst)
	}
	return m
}

func (m members) ip(name string, end netip.AddrPort) members {
	return m.gid(name, roce.GIDFrom(end.Addr()))
}

func (m members) offer(cm *roce.CM) members {
	m = m.number("local_qpn", uint64(cm.QPN)).number("start_psn", uint64(cm.PSN)).number("qkey", uint64(cm.QKey)).wide("guid", cm.GUID)
	m = m.number("responder_resources", uint64(cm.ResponderResources)).number("initiator_depth", uint64(cm.InitiatorDepth))
	return m.number("rnr_retries", uint64(cm.RNRRetries))
}

func (m members) request(cm *roce.CM) members {
	m = m.text("transport", transportName(cm.Transport)).number("mtu", uint64(cm.MTU.Bytes())).number("pkey", uint64(cm.PKey))
	m = m.number("retries", uint64(cm.Retries)).number("ack_timeout", uint64(cm.AckTimeout)).number("cm_retries", uint64(cm.CMRetries))
	m = m.number("local_cm_timeout", uint64(cm.LocalCMTimeout)).number("remote_cm_timeout", uint64(cm.RemoteCMTimeout))
	m = m.gid("local_gid", cm.LocalGID).gid("remote_gid", cm.RemoteGID)
	return m.number("traffic_class", uint64(cm.TrafficClass)).number("hop_limit", uint64(cm.HopLimit))
}
