package capfile

import (
	"strings"
	"time"
)

const (
	// IDTimeLayout is that of the time which the ID of an incident or a routine file starts with.
	IDTimeLayout = "20060102T150405.000000000Z"
	idTagLength  = 8
	// IncidentFolder is where a policy's folder has its incidents.
	IncidentFolder = "incidents"
	// StateFolder is where the daemon's directory has all that is no capture or incident.
	StateFolder = ".state"
)

// CutID takes an ID off the start of a name, and returns its time and what follows it.
func CutID(name string) (at time.Time, rest string, ok bool) {
	stamp, tag, _ := strings.Cut(name, "-")
	if len(stamp) != len(IDTimeLayout) || len(tag) < idTagLength || strings.Trim(tag[:idTagLength], "0123456789abcdef") != "" {
		return time.Time{}, "", false
	}
	at, err := time.Parse(IDTimeLayout, stamp)
	return at, tag[idTagLength:], err == nil
}
