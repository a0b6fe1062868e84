package inventory

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// WriteDevices writes a paragraph for each device.
func WriteDevices(w io.Writer, devices []Device) error {
	var out text.Page
	for i, d := range devices {
		if i > 0 {
			out.Linef("")
		}
		writeDevice(&out, d)
	}
	return out.Print(w)
}

func writeDevice(out *text.Page, d Device) {
	writeWrapped(out, "", d.Name+": "+phrases(
		labelled("driver", d.Driver), d.Model, labelled("firmware", d.Firmware), labelled("board", d.Board),
		labelled("PCI", d.PCI), labelled("GUID", d.NodeGUID), d.Uverbs))
	if d.VF {
		writeWrapped(out, "  ", "a virtual function (VF): a capture here sees at most its own traffic, and the card "+
			"may refuse one; for the rest, try the physical function on the host, or a switch's mirror port")
	}
	if d.IWARP {
		writeWrapped(out, "  ", "iWARP: its RDMA is TCP and not RoCE, so rocecap does not record it")
	}
	for _, p := range d.Ports {
		writePort(out, p)
	}
}

func writePort(out *text.Page, p Port) {
	var lids, bond string
	if p.LID != 0 {
		lids = fmt.Sprintf("LID %d, LMC %d, SM LID %d", p.LID, p.LMC, p.SMLID)
	}
	if len(p.Netdevs) > 0 && !slices.Equal(p.Netdevs, []string{p.Netdev}) {
		bond = "over " + strings.Join(p.Netdevs, " and ")
	}
	writeWrapped(out, "  ", fmt.Sprintf("port %d: %s", p.Number,
		phrases(p.State, p.PhysicalState, p.LinkLayer, p.Rate, lids, labelled("netdev", p.Netdev), bond, p.Switchdev)))
	if p.Hidden != "" {
		writeWrapped(out, "    ", p.Hidden)
	}
	source := "none"
	if p.Source != nil {
		source = *p.Source
	}
	writeWrapped(out, "    ", "source "+source+": "+p.SourceReason)
	if len(p.GIDs) == 0 {
		writeWrapped(out, "    ", "no GIDs")
		return
	}
	rows := [][]string{{"INDEX", "GID", "TYPE", "NETDEV"}}
	for _, gid := range p.GIDs {
		rows = append(rows, []string{strconv.Itoa(gid.Index), gid.GID, gid.Type, gid.Netdev})
	}
	writeTable(out, "    ", rows)
}

func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + " " + value
}

func phrases(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), ", ")
}
