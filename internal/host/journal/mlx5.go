package journal

import (
	"cmp"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/rocecap/rocecap/bpf"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// The opcodes and layouts are those of the kernel's include/linux/mlx5/mlx5_ifc.h.
const (
	createQP    = 0x500
	destroyQP   = 0x501
	resetToInit = 0x502
	initToRTR   = 0x503
	rtrToRTS    = 0x504
	createDCT   = 0x710
	destroyDCT  = 0x711

	// qpContext and dctContext are where a command has its context.
	qpContext, dctContext = 24, 16
)

// stateAfter gives the state that each command leaves a QP in.
var stateAfter = map[uint16]string{
	resetToInit: "INIT", initToRTR: "RTR", rtrToRTS: "RTS", 0x505: "RTS", 0x506: "RTS", 0x507: "ERR", 0x50a: "RESET", 0x50c: "RTS", 0x50e: "INIT",
}

var (
	firmwareTypes  = map[byte]string{0: "RC", 1: "UC", 2: "UD", 3: "XRC_INI", 5: "DCI"}
	firmwareCauses = map[uint32]string{0x05: packet.CauseFatal, 0x10: packet.CauseInvalidRequest, 0x11: packet.CauseAccess}
)

func number24(b []byte) uint32 { return uint32(b[0])<<16 | uint32(b[1])<<8 | uint32(b[2]) }

// takeCommand follows the QPs that a process makes or modifies through DEVX, as UCX does even with verbs QPs.
// The driver sends the same commands from within the calls that takeCall hears of.
func (s *scribe) takeCommand(e *bpf.QPEvent, at time.Time) {
	command, opcode := e.Data[:], binary.BigEndian.Uint16(e.Data[:])
	id := packet.QP{Device: s.devices.get(cString(e.Device[:]), s.deviceAt), LQPN: number24(command[9:]), DEVX: true}
	creates, destroys := opcode == createQP || opcode == createDCT, opcode == destroyQP || opcode == destroyDCT
	if creates {
		id.LQPN = e.Qpn
	}
	if id.Device == "" || id.LQPN <= 1 {
		return
	}
	var owner packet.Owner
	if !destroys { // A kernel thread may clean up after the process.
		owner = s.ownerOf(e)
	}
	s.inventory.Edit(&id, at, func(q *packet.QP, known bool) bool {
		switch {
		case creates:
			*q = id
			s.create(q, command, at)
		case (e.IsDrivers || destroys) && (!known || !q.DEVX):
			return false
		case destroys:
			q.Destroyed = at
		default:
			s.advance(q, command, at)
		}
		setOwner(q, owner)
		return true
	})
}

func (s *scribe) create(q *packet.QP, command []byte, at time.Time) {
	q.Created = at
	if binary.BigEndian.Uint16(command) == createQP {
		transport := command[qpContext+1]
		q.Type, q.State = cmp.Or(firmwareTypes[transport], strconv.Itoa(int(transport))), "RESET"
		return
	}
	context := command[dctContext:]
	q.Type, q.State, q.MTU = "DCT", "RTR", roce.MTU(context[40]&7).Bytes()
	s.setPort(q, int(context[41]))
}

// advance takes the fields that each step requires. The others count only under a mask, which DEVX users leave alone.
func (s *scribe) advance(q *packet.QP, command []byte, at time.Time) {
	opcode, context := binary.BigEndian.Uint16(command), command[qpContext:]
	port := int(max(context[61], 1))
	switch opcode {
	case resetToInit:
		s.setPort(q, port)
	case initToRTR:
		s.setPort(q, cmp.Or(q.Port, port))
		if rqpn := number24(context[21:]); rqpn != 0 {
			connect(q, rqpn)
			q.RQPSN = packet.SetTo(number24(context[149:]))
		}
		q.MTU = roce.MTU(context[8] >> 5).Bytes()
		if q.PeerGID = gidOf(context[40:56]); q.PeerGID.IsValid() {
			// RoCE v2 takes the DSCP, and a GRH the whole class.
			class, dscp := context[36]<<4|context[37]>>4, context[57]&0x3f
			q.GID, q.TrafficClass = s.gidsOf(q).byIndex[int(context[33])], packet.SetTo(cmp.Or(class, dscp<<2))
		}
	case rtrToRTS:
		q.SQPSN, q.Timeout = packet.SetTo(number24(context[121:])), packet.SetTo(context[32]>>3)
		q.Retries, q.RNRRetries = packet.SetTo(context[113]&7), packet.SetTo(context[114]>>5)
	}
	if state := stateAfter[opcode]; state != "" {
		qp.Enter(q, packet.StateChange{State: state, Time: at})
	}
}

func (s *scribe) takeFirmwareEvent(e *bpf.QPEvent, at time.Time) {
	id := packet.QP{Device: cString(e.Device[:]), LQPN: e.Qpn}
	s.inventory.Edit(&id, at, func(q *packet.QP, known bool) bool {
		qp.Enter(q, packet.StateChange{State: "ERR", Time: at, Cause: firmwareCauses[e.Code]})
		return known
	})
}
