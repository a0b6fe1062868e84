package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// QPQuery chooses QPs. Its zero value chooses all that exist, as the kernel lists them.
type QPQuery struct {
	// Target is a device, or else a port or netdev, which leaves out the device's other ports.
	Target string
	PID    int
	// Journal, unless nil, has what a daemon knows. Following says that it is running, so that this is up to date.
	Journal   *qp.Past
	Following bool
	// Gone adds the Journal's QPs that no longer exist.
	Gone bool
}

// QP is an entry of "qps --json".
type QP struct {
	packet.QP
	// Gone is set for one that no longer exists. If no daemon saw it go, it has no Destroyed.
	Gone bool `json:"gone,omitzero"`
}

// Find returns the chosen QPs, and lines for the user: which devices were skipped, or why there is nothing.
// It fails only if no device could be read, and QPs that have gone were not asked for.
func (q QPQuery) Find() (qps []QP, notes []string, err error) {
	devices, port, err := q.scope()
	if err != nil && (!q.Gone || !errors.Is(err, os.ErrNotExist)) {
		return nil, nil, err
	}
	if len(devices) == 0 && !q.Gone {
		return nil, []string{source.NoDevices}, nil
	}
	var listed []packet.QP
	var hidden []packet.Owner
	for _, device := range devices {
		found, err := rdma.QPs(device.Name)
		if err != nil {
			if notes = append(notes, err.Error()); len(notes) == len(devices) && !q.Gone {
				return nil, nil, err
			}
		}
		if listed = append(listed, found...); !q.Following {
			hidden = append(hidden, rdma.DEVXUsers(device.Name)...)
		}
	}
	if note := journal.Hidden(hidden); note != "" {
		notes = append(notes, note+": only a daemon with the journal's probes sees them")
	}
	qps = slices.DeleteFunc(q.join(listed), func(one QP) bool { return !q.covers(&one, devices, port) })
	total := len(qps)
	qps = slices.DeleteFunc(qps, func(one QP) bool { return q.PID != 0 && one.PID != q.PID })
	switch {
	case total == 0:
		notes = append(notes, "no QPs: start the application, and run rocecap on the host if this is a container")
	case len(qps) == 0:
		notes = append(notes, fmt.Sprintf("process %d owns none of the %d QPs: "+
			"a launcher's workers have pids of their own, which you see without --pid", q.PID, total))
	}
	return qps, notes, nil
}

// covers takes a target that the host no longer has for the name of a device or a port.
func (q QPQuery) covers(one *QP, devices []rdma.Device, port int) bool {
	switch target := strings.TrimSpace(q.Target); {
	case target == "":
		return true
	case len(devices) == 0:
		return target == one.Device || target == rdma.Port{Device: one.Device, Number: one.Port}.String()
	}
	return one.Device == devices[0].Name && (port == 0 || one.Port == port)
}

// join adds the journal to a listing. The listing has the last word on what exists and in which state, as
// hardware changes that unannounced. Only a DEVX QP is taken on the word of the journal, or of its process.
func (q QPQuery) join(listed []packet.QP) (qps []QP) {
	var open, ended []*packet.QP
	if q.Journal != nil {
		open, ended = q.Journal.QPs()
	}
	known := map[qp.Name]*packet.QP{}
	for _, one := range open {
		known[qp.NameOf(one)] = one
	}
	host := uptime{booted: rdma.Booted(), started: map[int]time.Time{}}
	for _, one := range listed {
		// The kernel's own QPs are alike at every boot.
		if story := known[qp.NameOf(&one)]; story != nil && qp.Same(&one, story) && (!q.Gone || !host.isOfEarlierBoot(story)) {
			delete(known, qp.NameOf(&one))
			story.State = one.State
			one = qp.Complete(*story, &one)
		}
		qps = append(qps, QP{QP: one})
	}
	for _, one := range known {
		alive := one.DEVX && (q.Following && q.Journal.IsCurrent(one) || host.hasOwnerOf(one))
		wentEarly := q.Journal.WentEarly(one) || host.isOfEarlierBoot(one) && host.booted.Before(q.Journal.Since)
		if alive || q.Gone && !wentEarly {
			qps = append(qps, QP{*one, !alive})
		}
	}
	for _, one := range ended {
		if q.Gone {
			qps = append(qps, QP{*one, true})
		}
	}
	if q.Journal != nil {
		slices.SortStableFunc(qps, func(a, b QP) int {
			return cmp.Or(len(a.Device)-len(b.Device), strings.Compare(a.Device, b.Device), a.Port-b.Port, cmp.Compare(a.LQPN, b.LQPN), a.Created.Compare(b.Created))
		})
	}
	return qps
}

// uptime tells which QPs cannot have lasted until now.
type uptime struct {
	booted time.Time
	// started has the processes that were looked for, with the zero time for those that have ended.
	started map[int]time.Time
}

// startError is how far a start that is worked out from the uptime may be from the clock of the time.
const startError = time.Second

// firstSeen returns a time at which a QP existed, or the zero time.
func firstSeen(q *packet.QP) time.Time {
	if q.Created.IsZero() && len(q.States) > 0 {
		return q.States[0].Time
	}
	return q.Created
}

func (u uptime) isOfEarlierBoot(q *packet.QP) bool {
	return !firstSeen(q).IsZero() && u.booted.Sub(firstSeen(q)) > startError
}

// hasOwnerOf reports whether a QP's process is running, and not a later one with its pid.
func (u uptime) hasOwnerOf(q *packet.QP) bool {
	started, asked := u.started[q.PID]
	if !asked {
		if at, running := rdma.Started(q.PID); running {
			started = at
		}
		u.started[q.PID] = started
	}
	return !started.IsZero() && started.Sub(firstSeen(q)) <= startError
}

// scope gives port 0 for all ports.
func (q QPQuery) scope() (devices []rdma.Device, port int, err error) {
	if q.Target == "" {
		devices, err = rdma.Devices()
		return devices, 0, err
	}
	target, err := rdma.Resolve(q.Target)
	switch {
	case err != nil:
		return nil, 0, err
	case target.Device == nil:
		return nil, 0, fmt.Errorf("%s has no RDMA device, and so no QPs: see 'rocecap devices'", text.Line(target.Netdev))
	case target.Device.Name != strings.TrimSpace(q.Target):
		port = target.Port.Number
	}
	return []rdma.Device{*target.Device}, port, nil
}

// WriteQPs writes a table, or nothing if there are no QPs. The journal's columns appear if any QP has them.
func WriteQPs(w io.Writer, qps []QP) error {
	if len(qps) == 0 {
		return nil
	}
	journaled := slices.ContainsFunc(qps, func(one QP) bool { return !one.Created.IsZero() || len(one.States) > 0 })
	gone := slices.ContainsFunc(qps, func(one QP) bool { return one.Gone })
	row := func(listed, settings []string, destroyed, command string) []string {
		if journaled {
			listed = append(listed, settings...)
		}
		if gone {
			listed = append(listed, destroyed)
		}
		return append(listed, command) // It comes last, since it can hold spaces.
	}
	rows := [][]string{row([]string{"DEVICE", "LQPN", "RQPN", "TYPE", "STATE", "PEER", "PID", "RANK"},
		[]string{"SQ_PSN", "RQ_PSN", "MTU", "TIMEOUT", "RETRIES", "RNR", "CLASS", "CREATED"}, "DESTROYED", "COMMAND")}
	for i := range qps {
		one := &qps[i]
		command, destroyed := one.Command, moment(one.Destroyed)
		if one.Kernel {
			command = "[" + command + "]"
		}
		if one.Gone {
			destroyed = cmp.Or(destroyed, "unknown")
		}
		settings := []string{setting(one.SQPSN), setting(one.RQPSN), number(one.MTU), setting(one.Timeout),
			setting(one.Retries), setting(one.RNRRetries), setting(one.TrafficClass), moment(one.Created)}
		rows = append(rows, row(listedCells(&one.QP), settings, destroyed, command))
	}
	var out text.Page
	writeTable(&out, "", rows)
	return out.Print(w)
}

func listedCells(q *packet.QP) []string {
	device, rqpn, peer, rank := q.Device, "", "", ""
	if q.Port != 0 {
		device += ":" + strconv.Itoa(q.Port)
	}
	if q.RQPN != 0 {
		rqpn = qpn(q.RQPN)
	}
	if q.Peer.IsValid() {
		peer = q.Peer.String()
	} else if q.PeerGID.IsValid() {
		peer = q.PeerGID.String()
	}
	if q.Job.Launcher != "" {
		rank = q.Job.Launcher + ":" + strconv.Itoa(q.Job.Rank)
	}
	return []string{device, qpn(q.LQPN), rqpn, q.Type, q.State, peer, number(q.PID), rank}
}

func number(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func setting[T uint8 | uint32](s packet.Setting[T]) string {
	if !s.Known {
		return ""
	}
	return fmt.Sprint(s.Value)
}

// moment writes local time as one word, in a form that --since takes.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return text.Cell(t, 3)
}

// qpn writes a number as Wireshark shows it, and as filters take it.
func qpn(n uint32) string { return fmt.Sprintf("0x%06x", n) }
