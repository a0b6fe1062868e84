package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// probe opens and closes a source as a capture would, unless the check has
// already ruled it out or opening it could do harm.
func (e examiner) probe(s subject, check *Check) {
	if check.Status != ready && check.Status != blind {
		return
	}
	announcement := fmt.Sprintf("%s: opening source %s for a moment", s.name, check.Source)
	if check.Source == source.XDP {
		if risk := e.xdpRisk(s, rdma.QPs); risk != "" && !e.Force {
			check.Detail += "; not probed, as " + risk
			return
		}
		announcement += ", which may drop the carrier"
	}
	e.Announce(announcement)

	check.Probed = true
	notes, err := e.openAndClose(s, check.Source)
	switch {
	case err != nil:
		check.Status, check.Detail = blocked, err.Error()
	case check.Status == blind:
		check.Detail = "opens, but " + check.Detail
	default:
		check.Status, check.Detail = works, strings.Join(append([]string{"opened and closed"}, notes...), "; ")
	}
}

func (e examiner) openAndClose(s subject, kind source.Kind) (notes []string, err error) {
	live, err := source.Open(source.Request{
		Targets:    []string{s.name},
		Kind:       kind,
		Selections: []source.Selection{{Filter: e.everything}},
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
	return notes, live.Close()
}

// xdpRisk says why attaching XDP could disturb traffic, and how to attach it anyway.
func (e examiner) xdpRisk(s subject, list func(device string) ([]packet.QP, error)) string {
	if s.hardware() {
		qps, err := list(s.Device.Name)
		if err != nil {
			return "the port's QPs cannot be listed and XDP could break them: add --force to try"
		}
		if slices.ContainsFunc(qps, func(qp packet.QP) bool { return qp.RQPN != 0 }) {
			return "the device has connected QPs that XDP could break: add --force to try"
		}
	}
	if len(e.Targets) == 0 {
		return "it was not asked for by name: run 'rocecap doctor --probe " + s.name + "'"
	}
	return ""
}
