package describe

import "github.com/rocecap/rocecap/roce"

// rnrForever is the RNR retry count that stands for no limit.
const rnrForever = 7

func (l line) cm(p *roce.Packet) line {
	l = l.word("CM")
	if kind, ok := p.CMKind(); ok {
		l = l.word(kind.String())
	}
	l = l.queuePair(p)
	cm, ok := p.CM()
	if !ok {
		return l.word("[cut short]")
	}
	l = append(l, ':')
	switch cm.Kind {
	case roce.CMReq:
		l = l.request(&cm)
	case roce.CMRep:
		l = l.offer(&cm).rnrRetries(&cm)
	case roce.CMRej:
		l = append(l.word(cm.Reason.String()), ',').decimal("reason", uint64(cm.Reason))
	case roce.CMMRA:
		l = l.duration("wait", cm.ServiceTimeout.Duration())
	case roce.CMDReq, roce.CMLAP:
		l = l.hex("remote-qpn", uint64(cm.QPN))
	case roce.CMSIDRReq:
		l = l.service(&cm)
	case roce.CMSIDRRep:
		l = l.service(&cm).decimal("status", uint64(cm.Status))
		l = l.hex("local-qpn", uint64(cm.QPN)).hex("qkey", uint64(cm.QKey))
	case roce.CMAPR:
		l = l.decimal("status", uint64(cm.Status))
	case roce.CMRTU, roce.CMDRep: // only the ids
	default:
		return l.hex("attribute", uint64(cm.Kind))
	}
	l = l.hex("id", uint64(cm.LocalID))
	if cm.RemoteID != 0 {
		l = l.hex("remote-id", uint64(cm.RemoteID))
	}
	return l
}

func (l line) request(cm *roce.CM) line {
	l = l.word(transportName(cm.Transport)).service(cm).offer(cm)
	if bytes := cm.MTU.Bytes(); bytes != 0 {
		l = l.decimal("mtu", uint64(bytes))
	} else {
		l = l.decimal("invalid-mtu-code", uint64(cm.MTU))
	}
	if cm.AckTimeout == 0 {
		l = l.word("timeout infinite")
	} else {
		l = l.duration("timeout", cm.AckTimeout.Duration())
	}
	return l.decimal("retries", uint64(cm.Retries)).rnrRetries(cm)
}

// service says what is being connected to. RDMA-CM's addresses are left out
// where they only repeat the GIDs, as they nearly always do on RoCE.
func (l line) service(cm *roce.CM) line {
	port, ok := cm.ServiceID.Port()
	if !ok {
		return l.hex("service", uint64(cm.ServiceID))
	}
	l = l.decimal("port", uint64(port))
	src, dst, ok := cm.Addresses()
	if !ok {
		return l
	}
	l = l.decimal("src-port", uint64(src.Port()))
	from, to := roce.GIDFrom(src.Addr()), roce.GIDFrom(dst.Addr())
	if cm.Kind == roce.CMReq && (from != cm.LocalGID || to != cm.RemoteGID) {
		l = l.word("ip").gid(from).word(">").gid(to)
	}
	return l
}

func (l line) offer(cm *roce.CM) line {
	return l.hex("local-qpn", uint64(cm.QPN)).decimal("start-psn", uint64(cm.PSN))
}

func (l line) rnrRetries(cm *roce.CM) line {
	if cm.RNRRetries == rnrForever {
		return l.word("rnr-retries infinite")
	}
	return l.decimal("rnr-retries", uint64(cm.RNRRetries))
}

func transportName(transport roce.Opcode) string {
	switch transport {
	case roce.RC:
		return "RC"
	case roce.UC:
		return "UC"
	case roce.XRC:
		return "XRC"
	default:
		return "other-transport"
	}
}
