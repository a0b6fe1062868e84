package extcap

import (
	"fmt"
	"net/url"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// namePrefix keeps clear of libpcap, which may have an interface called mlx5_0.
	namePrefix = "rocecap-"
	// NetdevInterface captures on the netdev that an option names.
	NetdevInterface = namePrefix + "netdev"

	canCapture = runtime.GOOS == "linux"
)

var portInterface = regexp.MustCompile(`^` + namePrefix + `(.+)-(\d+)$`)

// encodeName makes a name from the host fit to go to Wireshark and come back unchanged.
func encodeName(name string) string { return url.PathEscape(name) }

func decodeName(text string) string {
	if name, err := url.PathUnescape(text); err == nil {
		return name
	}
	return text
}

func interfaceOf(port rdma.Port) string {
	return namePrefix + encodeName(port.Device) + "-" + strconv.Itoa(port.Number)
}

// portOf returns an interface's port as DEV:PORT, or "" for NetdevInterface.
func portOf(name string) (string, error) {
	if parts := portInterface.FindStringSubmatch(name); parts != nil {
		return decodeName(parts[1]) + ":" + parts[2], nil
	}
	if name == NetdevInterface {
		return "", nil
	}
	return "", RequestError{fmt.Errorf("%s is not an interface of rocecap: give --extcap-interface one that --extcap-interfaces lists", text.Quote(name))}
}

var notInPreference = regexp.MustCompile(`[^a-z0-9_]`)

// preference is the name under which tshark's -o sets an interface's option.
func preference(name, option string) string {
	return "extcap." + notInPreference.ReplaceAllString(strings.ToLower(name), "_") + "." + option
}

// Version answers --extcap-version.
func Version() string {
	return sentence("extcap", field{"version", version.String()}, field{"display", "rocecap: RoCE and InfiniBand capture"})
}

// Interfaces answers --extcap-interfaces. It reads sysfs, and opens no device.
func Interfaces() string {
	answer := Version()
	if !canCapture {
		return answer
	}
	devices, _ := rdma.Devices() // Wireshark would show no error here; 'rocecap devices' does.
	for _, device := range devices {
		if device.IWARP {
			continue
		}
		for _, port := range device.Ports {
			answer += sentence("interface", field{"value", interfaceOf(port)}, field{"display", describe(device, port)})
		}
	}
	return answer + sentence("interface", field{"value", NetdevInterface}, field{"display", "RoCE on a netdev or mirror port"})
}

// describe puts the capture's cost in the interface's name, which is all that a user sees before starting it.
func describe(device rdma.Device, port rdma.Port) string {
	text := "RoCE "
	if port.InfiniBand {
		text = "InfiniBand "
	} else if device.Software {
		text = "Soft-RoCE "
	}
	text += port.String()
	if port.Netdev != "" {
		text += " on " + port.Netdev
	}
	if !device.Software {
		text += ", capturing can slow RDMA"
	}
	return text
}

// LinkType answers --extcap-dlts.
func LinkType(name string) (string, error) {
	port, err := portOf(name)
	if err != nil {
		return "", err
	}
	link, linkName, display := packet.LinkEthernet, "EN10MB", "Ethernet"
	if port != "" {
		// A port that has gone is reported by the capture, whose errors Wireshark shows.
		if target, err := rdma.Resolve(port); err == nil && target.Port.InfiniBand {
			link, linkName, display = packet.LinkERF, "ERF", "InfiniBand in ERF records"
		}
	}
	return sentence("dlt", field{"number", strconv.Itoa(int(link))}, field{"name", linkName}, field{"display", display}), nil
}
