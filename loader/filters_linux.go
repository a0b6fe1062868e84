package loader

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Selection is a filter, and how much to keep of the frames that it selects.
// One with a nil Filter selects nothing. A filter that needs queue pairs must
// have been bound to them.
type Selection struct {
	Filter *filter.Filter
	Snap   packet.Snap
	// Pauses asks for the pause frames that no filter selects too, with Filters 0. At most five pass in a millisecond on
	// each CPU, and they are in no count of matches or drops.
	Pauses bool
}

// mapSet is maps by their names in the BPF source.
type mapSet map[string]*ebpf.Map

func (s mapSet) close() {
	for _, m := range s {
		_ = m.Close()
	}
}

// create makes the named map. An entries of 0 leaves the size as declared.
func (s mapSet) create(spec *ebpf.CollectionSpec, name string, entries int) error {
	if entries > 0 {
		spec.Maps[name].MaxEntries = uint32(entries)
	}
	m, err := ebpf.NewMap(spec.Maps[name])
	if err != nil {
		return explain("create BPF map "+name, err)
	}
	s[name] = m
	return nil
}

// fill makes the named map, with just enough room for its entries.
func fill[K, V any](s mapSet, spec *ebpf.CollectionSpec, name string, keys []K, values []V) error {
	if err := s.create(spec, name, max(len(keys), 1)); err != nil || len(keys) == 0 {
		return err
	}
	_, err := s[name].BatchUpdate(keys, values, nil)
	return explain("fill BPF map "+name, err)
}

func createArray[T testSet | tablePage | step](s mapSet, spec *ebpf.CollectionSpec, name string, values []T) error {
	keys := make([]uint32, len(values))
	for i := range keys {
		keys[i] = uint32(i)
	}
	return fill(s, spec, name, keys, values)
}

func createHash[K roce.GID | flowKey, V localGID | uint32](s mapSet, spec *ebpf.CollectionSpec, name string, entries map[K]V) error {
	keys, values := make([]K, 0, len(entries)), make([]V, 0, len(entries))
	for key, value := range entries {
		keys, values = append(keys, key), append(values, value)
	}
	return fill(s, spec, name, keys, values)
}

// installFilters makes the filters' maps, and sets the spec up to use them.
// The maps never change afterwards: new filters get new maps and new programs.
func installFilters(spec *ebpf.CollectionSpec, selections []Selection) (mapSet, error) {
	filters := make([]*filter.Filter, len(selections))
	for i, s := range selections {
		filters[i] = s.Filter
	}
	program, err := filter.Compile(filters)
	if err != nil {
		return nil, err
	}
	t, err := buildTables(program)
	if err != nil {
		return nil, err
	}
	if err := configureFilters(spec, t.plan, selections); err != nil {
		return nil, fmt.Errorf("configure the BPF programs: %w", err)
	}
	maps := mapSet{}
	if err := t.upload(maps, spec); err != nil {
		maps.close()
		return nil, err
	}
	return maps, nil
}

func (t *tables) upload(maps mapSet, spec *ebpf.CollectionSpec) error {
	if err := cmp.Or(
		createArray(maps, spec, "sets", t.sets.list),
		createArray(maps, spec, "pages", t.pages.list),
		createArray(maps, spec, "steps", t.steps),
		createHash(maps, spec, "locals", t.locals),
		createHash(maps, spec, "flows", t.flows),
		maps.create(spec, "prefixes", max(len(t.prefixes), 1)),
	); err != nil {
		return err
	}
	for p, sets := range t.prefixes {
		if err := maps["prefixes"].Put(prefix{uint32(p.Bits()), p.Addr().As16()}, sets); err != nil {
			return explain("fill BPF map prefixes", err)
		}
	}
	return nil
}

func configureFilters(spec *ebpf.CollectionSpec, p plan, selections []Selection) error {
	var snaps [packet.MaxFilters]uint32
	for i, s := range selections {
		switch s.Snap {
		case packet.SnapFull:
			snaps[i] = 1 << 30
		case packet.SnapHeaders:
			snaps[i] = 0
		default:
			snaps[i] = uint32(s.Snap)
		}
	}
	var opcodes [256]struct {
		HeaderLength     uint8
		HasAETH, HasDETH bool
		_                uint8
	}
	for i := range opcodes {
		opcodes[i].HeaderLength = uint8(roce.Opcode(i).HeaderLen())
		opcodes[i].HasAETH = roce.Opcode(i).HasAETH()
		opcodes[i].HasDETH = roce.Opcode(i).HasDETH()
	}
	return cmp.Or(
		spec.Variables["plan"].Set(p),
		spec.Variables["keeps_pauses"].Set(slices.ContainsFunc(selections, func(s Selection) bool { return s.Pauses })),
		spec.Variables["snaps"].Set(snaps),
		spec.Variables["opcodes"].Set(opcodes),
		spec.Variables["filter_count"].Set(uint32(len(selections))),
	)
}
