package doctor

import (
	"fmt"
	"strings"

	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

// probe opens and closes a source as a capture would, unless the check has
// already ruled it out or opening it could do harm.
func (e examiner) probe(s subject, check *Check) {
	if check.Status != ready && check.Status != blind {
		return
	}
	if check.Source == source.IBDump {
		check.Detail += "; not probed, as it is run only when asked for by name"
		return
	}
	announcement := fmt.Sprintf("%s: opening source %s for a moment", s.name, check.Source)
	if check.Source == source.XDP {
		if risk := e.xdpRisk(s); risk != "" {
			check.Detail += "; not probed, as " + risk
			return
		}
		announcement += ", which may drop the carrier"
	}
	e.Announce(announcement)

	check.Probed = true
	notes, err := e.openAndClose(s, check)
	switch {
	case err != nil:
		check.block(err)
	case check.Status == blind:
		check.Detail = "opens, but " + check.Detail
	default:
		check.Status, check.Detail = works, strings.Join(append([]string{"opened and closed"}, notes...), "; ")
	}
}

func (e examiner) openAndClose(s subject, check *Check) (notes []string, err error) {
	live, err := source.Open(source.Request{
		Targets:    []string{s.name},
		Kind:       check.Source,
		Selections: []source.Selection{{Filter: e.everything, Snap: packet.SnapHeaders}},
		BufferSize: e.BufferSize,
		Force:      e.Force,
		Notify:     func(string) {},
	})
	if err != nil {
		return nil, err
	}
	for _, opened := range live.Interfaces() {
		notes = append(notes, opened.Notes...)
	}
	check.copies = live.Copies()
	return notes, live.Close()
}

// xdpRisk says why attaching XDP could disturb traffic, and how to attach it anyway.
func (e examiner) xdpRisk(s subject) string {
	if e.Force {
		return ""
	}
	if risk := source.XDPRisk(s.Target); risk != "" {
		return risk + ", and XDP drops the link for a moment: add --force to try"
	}
	if len(e.Targets) == 0 {
		return "it was not asked for by name: run 'rocecap doctor --probe " + s.name + "'"
	}
	return ""
}
