package finding

// Cause says why something happened. docs/causes.md gives the evidence that each needs.
type Cause string

// The causes.
const (
	PSNMismatch  Cause = "psn-mismatch"
	PathMTU      Cause = "path-mtu"
	RoCEVersion  Cause = "roce-version"
	PKey         Cause = "pkey"
	GIDMismatch  Cause = "gid-mismatch"
	ICRC         Cause = "icrc"
	OnePath      Cause = "one-path"
	PeerNotReady Cause = "peer-not-ready"
	PeerGone     Cause = "peer-gone"
	LinkDown     Cause = "link-down"
	Paused       Cause = "pfc"
	NoReceive    Cause = "no-receive"
	Paging       Cause = "paging"
	Reordering   Cause = "reordering"
	ShortTimeout Cause = "short-timeout"
)

// explanation is a cause with the evidence for it.
type explanation interface {
	cause() Cause
	// explain gives the cause as a clause that can lead the summary, the evidence as a clause, and the next step as a sentence.
	explain(f *Finding) (why, evidence, advice string)
}
