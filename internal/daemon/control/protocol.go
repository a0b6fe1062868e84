package control

import (
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
)

// A connection carries one request and one reply, each a line of JSON. Closing it before the reply cancels the
// request.
type request struct {
	Command string    `json:"command"`
	Policy  string    `json:"policy,omitempty"`
	Since   time.Time `json:"since,omitzero"`
}

type reply struct {
	Error string `json:"error,omitempty"`
	// Rejected says that Error lists mistakes in the configuration file.
	Rejected  bool               `json:"rejected,omitempty"`
	Status    *Status            `json:"status,omitempty"`
	Incidents []Incident         `json:"incidents,omitempty"`
	Timelines []capfile.Timeline `json:"timelines,omitempty"`
}

const (
	commandStatus   = "status"
	commandSnapshot = "snapshot"
	commandReload   = "reload"
)

const (
	maxRequest = 4 << 10
	maxReply   = 16 << 20
	maxClients = 64
	// transferLimit is the time that a client has to send its request, and
	// again to take the reply.
	transferLimit = 5 * time.Second
)
