package offload

import (
	"fmt"
	"os"
	"path/filepath"
)

// pcieLink is the speed of a lane, in GT/s, and the number of lanes.
type pcieLink struct {
	speed float64
	width int
}

// assumedLink is that of the slowest card with a sniffer. A virtual machine often hides the real one.
var assumedLink = pcieLink{8, 8}

// readLink returns the link as it was trained, which may be less than the card can do.
func readLink(address string) (link pcieLink, known bool) {
	scan := func(name string, value any) bool {
		text, err := os.ReadFile(filepath.Join("/sys/bus/pci/devices", address, name))
		if err == nil {
			_, err = fmt.Sscan(string(text), value)
		}
		return err == nil
	}
	// A device that is gone reads as all ones, which is a width of 63.
	if scan("current_link_speed", &link.speed) && scan("current_link_width", &link.width) && link.speed > 0 && link.width > 0 && link.width <= 32 {
		return link, true
	}
	return assumedLink, false
}

// bytesPerSecond is for one direction, after the line code.
func (l pcieLink) bytesPerSecond() float64 {
	code := 128.0 / 130
	if l.speed < 8 {
		code = 8.0 / 10
	}
	return l.speed * 1e9 * code * float64(l.width) / 8
}

func (l pcieLink) String() string { return fmt.Sprintf("%g GT/s x%d", l.speed, l.width) }
