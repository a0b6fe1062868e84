package finding

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// The NAKs that end a connection.
const (
	RemoteAccess    Kind = "remote-access"
	InvalidRequest  Kind = "invalid-request"
	RemoteOperation Kind = "remote-operation"
)

type refusal struct{ request flow.Sent }

func refusalRule(o *conn.Observation) *Finding {
	nak, request := o.Frame, o.Request
	f := &Finding{Kind: InvalidRequest, Severity: conn.Error, PSN: new(nak.PSN), Count: 1, Frames: []uint64{nak.Frame}, at: nak.Moment, Evidence: refusal{request}}
	switch nak.Syndrome {
	case roce.NAKRemoteAccess:
		f.Kind, f.RKey = RemoteAccess, request.RKey
	case roce.NAKRemoteOperation:
		f.Kind = RemoteOperation
	default:
	}
	if f.Kind == InvalidRequest {
		f.why = segmentsDiffer(o.Flow, request)
	}
	if request.Frame != 0 {
		f.Frames = append(f.Frames, request.Frame)
	}
	return f
}

func (r refusal) Describe(f *Finding) (what, advice string) {
	what = fmt.Sprintf("PSN %d", *f.PSN)
	if r.request.Frame != 0 {
		what += fmt.Sprintf(" (%s)", r.request.Opcode)
	}
	switch f.Kind {
	case RemoteAccess:
		return what + " was refused with a remote access error",
			fmt.Sprintf("Check that its R_Key is still registered at %s, covers the address and length, and allows this access.", f.Dst)
	case RemoteOperation:
		return what + " failed with a remote operational error",
			fmt.Sprintf("The fault is within %s, often a receive with a bad buffer or key: see its completions and kernel log.", f.Dst)
	default:
		return what + " was refused as an invalid request", r.suspects(f)
	}
}

// suspects names what can make this kind of request invalid.
func (r refusal) suspects(f *Finding) string {
	var checks []string
	family, unseen := r.request.Opcode.Family(), r.request.Frame == 0
	if unseen || family == roce.FamilySend {
		checks = append(checks, "that the receive buffer is long enough")
	}
	if unseen || r.request.IsRead() || family == roce.FamilyAtomic {
		checks = append(checks, "that the QP allows this operation and so many READs and atomics at once")
	} else if family != roce.FamilySend {
		checks = append(checks, "that the QP allows this operation")
	}
	if family == roce.FamilyAtomic {
		checks = append(checks, "that the address is a multiple of 8")
	}
	if slices.Contains(f.Open, PathMTU) {
		checks = append(checks, "that the path MTUs agree")
	}
	return fmt.Sprintf("Check at %s %s.", f.Dst, text.List(checks))
}

// KeyText returns a sentence with the finding's R_Key, or "".
func (f *Finding) KeyText() string {
	if f.RKey == 0 {
		return ""
	}
	return fmt.Sprintf("The request had R_Key %#x.", f.RKey)
}
