package flow

import "github.com/rocecap/rocecap/roce"

// Role is the part that a frame plays in its connection.
type Role uint8

// The roles. Request covers UC as well as the reliable transports.
const (
	Other Role = iota
	Request
	Answer
	Datagram
	CNP
)

var roles = func() (table [256]Role) {
	for i := range table {
		op := roce.Opcode(i)
		switch {
		case op.IsCNP():
			table[i] = CNP
		case !op.Known():
		case op.Transport() == roce.UD:
			table[i] = Datagram
		case op.Operation() >= roce.OpReadResponseFirst && op.Operation() <= roce.OpAtomicAck:
			table[i] = Answer
		default:
			table[i] = Request
		}
	}
	return table
}()

// RoleOf returns the role of the frames that have an opcode.
func RoleOf(op roce.Opcode) Role { return roles[op] }

// Reliable reports whether an opcode's transport acknowledges and retransmits.
func Reliable(op roce.Opcode) bool {
	return op.Known() && (op.Transport() == roce.RC || op.Transport() == roce.XRC)
}
