package explain

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/text"
)

// idPart is an ID's start from the date on, or the hash that it ends with.
var idPart = regexp.MustCompile(`^(\d{8}T(\d{0,6}|\d{6}\.\d{0,9}|\d{6}\.\d{9}Z(-[0-9a-f]{0,8})?)|[0-9a-f]{8})$`)

// MayBeID reports whether a text has the form of Question.ID.
func MayBeID(s string) bool { return idPart.MatchString(s) }

// IsIncidentFile reports whether a path ends like that of an incident's JSON file or capture.
func IsIncidentFile(path string) bool {
	ext := filepath.Ext(path)
	return (ext == ".json" || ext == ".pcapng") && store.IsID(strings.TrimSuffix(filepath.Base(path), ext))
}

// lookUp answers a question that names an incident, or asks for the latest.
func (in *inquiry) lookUp(ctx context.Context, q Question) error {
	in.Understood = Understood{Input: "id", ID: q.ID}
	if q.Path != "" {
		return in.lookUpFile(ctx, q.Path)
	}
	named := func(id string) bool { return strings.HasPrefix(id, q.ID) || strings.HasSuffix(id, "-"+q.ID) }
	var ids []string
	for _, l := range in.stored.listed {
		if named(l.ID) {
			ids = append(ids, l.ID)
		}
	}
	for _, r := range in.summaries {
		// The latest incident is this host's, if it has any.
		if named(r.id) && (q.ID != "" || len(in.stored.listed) == 0) {
			ids = append(ids, r.id)
		}
	}
	slices.Sort(ids)
	switch ids = slices.Compact(ids); {
	case q.ID == "" && len(ids) == 0:
		in.Understood.Input, in.Verdict = "latest", "There is no incident in "+in.places()+"."
		return nil
	case q.ID == "":
		in.Understood.Input = "latest"
	case len(ids) == 0:
		return fmt.Errorf("%w %s is in %s: 'rocecap incidents' and 'rocecap fleet incidents' list them, and --at takes a time", ErrNoSuchID, text.Quote(q.ID), in.places())
	case len(ids) > 1:
		return fmt.Errorf("%w is named by %s alone, as %d start so: give more of it, such as %s", ErrNoSuchID, text.Quote(q.ID), len(ids),
			strings.Join(ids[max(len(ids)-3, 0):], " or "))
	}
	id := ids[len(ids)-1]
	var records []*record
	for i := range in.stored.listed {
		if l := &in.stored.listed[i]; l.ID == id {
			records = in.stored.add(records, l, nil)
		}
	}
	for _, r := range in.summaries {
		if r.id == id {
			records = append(records, r)
		}
	}
	if len(records) == 0 {
		return fmt.Errorf("cannot read incident %s: %w", id, in.stored.problem())
	}
	in.tellIncident(ctx, nil, &match{record: records[0]})
	return nil
}

func (d *directory) problem() error {
	if d.unread == nil {
		return os.ErrNotExist
	}
	return d.unread
}

func (in *inquiry) lookUpFile(ctx context.Context, path string) error {
	stem := strings.TrimSuffix(path, filepath.Ext(path))
	l := &store.Listed{ID: filepath.Base(stem), Time: store.TimeOfID(filepath.Base(stem)), JSONPath: stem + ".json"}
	if folder, _ := filepath.Abs(filepath.Dir(stem)); filepath.Base(folder) == "incidents" {
		l.Policy = filepath.Base(filepath.Dir(folder))
	}
	if _, err := os.Stat(stem + ".pcapng"); err == nil {
		l.Path = stem + ".pcapng"
	}
	data, err := in.stored.read(l.JSONPath)
	if err != nil && l.Path == "" {
		return fmt.Errorf("cannot read the incident: %w", err)
	}
	in.Understood.ID = l.ID
	in.tellIncident(ctx, nil, &match{record: recordOf(l, data)})
	return nil
}

// places names where incidents were looked for.
func (in *inquiry) places() string {
	var places []string
	if in.Directory != "" {
		places = append(places, text.Line(in.Directory))
	}
	if in.Fleet != nil {
		places = append(places, "the fleet")
	}
	return strings.Join(places, " or ")
}
