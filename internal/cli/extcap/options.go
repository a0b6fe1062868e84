package extcap

import (
	"net"
	"slices"
	"strconv"

	"github.com/rocecap/rocecap/internal/source"
)

// option is a line of an interface's dialog, and a flag of the capture.
type option struct {
	name, label, kind, tooltip string
	more                       []field
	choices                    []choice
}

type choice struct{ value, label string }

var sourceLabels = map[source.Kind]string{
	source.Auto:        "auto: verbs on a hardware port, which can slow RDMA; else tc",
	source.Verbs:       "verbs: a sniffer flow, which can slow RDMA",
	source.SnifferFlag: "sniffer-flag: the driver's copies, which can slow RDMA",
	source.TC:          "tc: what passes through the kernel",
	source.XDP:         "xdp: the same, in the driver; attaching can drop the link",
	source.AFXDP:       "afxdp: for a mirror port; attaching can drop the link",
	source.Packet:      "packet: a packet socket, where BPF cannot load",
	source.IBDump:      "ibdump: NVIDIA's program, for InfiniBand on mlx5; it can slow RDMA",
}

func sourceChoices(onNetdev bool) (choices []choice) {
	unfit := source.AFXDP
	if onNetdev {
		unfit = source.IBDump
	}
	for _, name := range source.Kinds {
		if kind := source.Kind(name); kind != unfit && kind != source.None {
			choices = append(choices, choice{name, sourceLabels[kind]})
		}
	}
	return choices
}

func netdevChoices() (choices []choice) {
	netdevs, _ := net.Interfaces() // If this fails, the capture reports that it needs an interface.
	for _, netdev := range netdevs {
		choices = append(choices, choice{encodeName(netdev.Name), netdev.Name})
	}
	return choices
}

func netdevOptions() []option {
	return []option{{
		name: "netdev", label: "Netdev", kind: "selector", choices: netdevChoices(),
		tooltip: "Where to capture. The netdev of a hardware RDMA port stands for that port, unless it is a mirror port.",
		more:    []field{{"required", "true"}, {"reload", "true"}, {"placeholder", "Refresh"}},
	}, {
		name: "mirror", label: "Mirror port", kind: "boolflag",
		tooltip: "The netdev only receives a switch's copies. It becomes promiscuous, its RoCE frames no longer reach this host, " +
			"and its link can drop for a moment.",
	}, {
		name: "decap", label: "Strip wrappers", kind: "boolflag",
		tooltip: "Strip the ERSPAN, GRE and VXLAN wrappers of mirrored frames.",
	}}
}

func commonOptions(onNetdev bool) []option {
	return []option{{
		name: "filter", label: "Filter", kind: "string",
		tooltip: "In rocecap's language, as is the capture filter. A frame must match both.",
		more:    []field{{"placeholder", "gid 192.0.2.1 and qpn 0x12"}},
	}, {
		name: "snap", label: "Snap length", kind: "string",
		tooltip: "full, headers (no payload), or a number of bytes. CM messages are always whole.",
		more:    []field{{"default", "full"}, {"validation", `^\s*(?i:full|headers|\d*)\s*$`}},
	}, {
		name: "source", label: "Source", kind: "selector", choices: sourceChoices(onNetdev),
		tooltip: "On a hardware port the NIC copies every frame over PCIe, whatever the filter and snap length. That can slow RDMA.",
		more:    []field{{"default", string(source.Auto)}},
	}, {
		name: "buffer", label: "Buffer", kind: "string",
		tooltip: "Memory for frames that wait for Wireshark, such as 256MiB.",
		more:    []field{{"default", "48MiB"}},
	}, {
		name: "sudo", label: "Capture through sudo", kind: "boolflag",
		tooltip: "Run only the capture as root. sudo cannot ask for a password here: 'rocecap extcap install' prints the rule that it needs.",
	}}
}

// Options answers --extcap-config: all the options, or only the values of the one to reload.
func Options(name, reload string) (answer string, err error) {
	port, err := portOf(name)
	if err != nil {
		return "", err
	}
	options := commonOptions(port == "")
	if port == "" {
		options = append(netdevOptions(), options...)
	}
	for i, o := range options {
		number := strconv.Itoa(i)
		if reload == "" {
			fields := []field{{"number", number}, {"call", "--" + o.name}, {"display", o.label}, {"type", o.kind}, {"tooltip", o.tooltip}}
			answer += sentence("arg", append(fields, o.more...)...)
		} else if reload != o.name && reload != "--"+o.name {
			continue
		}
		for _, c := range o.choices {
			isDefault := slices.Contains(o.more, field{"default", c.value})
			answer += sentence("value", field{"arg", number}, field{"value", c.value}, field{"display", c.label}, field{"default", strconv.FormatBool(isDefault)})
		}
	}
	return answer, nil
}
