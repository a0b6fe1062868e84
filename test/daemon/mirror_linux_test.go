package daemon

import "testing"

func TestPoliciesShareAMirrorPort(t *testing.T) {
	for _, source := range []string{"xdp", "afxdp"} {
		t.Run(source, func(t *testing.T) {
			w := newWire(t)
			const port = "interface: near, mirror: true, source: "
			d := w.daemon(`policies:
  - {name: all, ` + port + source + `, record: {}}
  - {name: one, ` + port + source + `, filter: qpn 7, snap: full}
`).start().ready(2)
			w.send(append(requests(7, 0, 30, 8192), requests(8, 0, 20, 64)...)...)
			for name, frames := range map[string]int{"all": 50, "one": 30} {
				if p := d.untilMatched(name, frames); p.Written != frames || p.Source != source {
					t.Errorf("%+v, want %d frames from %s", p, frames, source)
				}
			}
			d.stop()
		})
	}
}
