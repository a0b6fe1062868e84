package text

import "testing"

func TestNearest(t *testing.T) {
	known := []string{"qpn", "gid", "eth0", "eth1", "headers"}
	for word, want := range map[string]string{
		"qnp": "qpn", "GID": "gid", "guid": "gid", "eth2": "eth0", "et1": "eth1", "haeder": "headers", "": "", "x": "", "tcp": "",
	} {
		if got, ok := Nearest(word, known); got != want || ok != (want != "") {
			t.Errorf("%q: got %q, %v", word, got, ok)
		}
	}
}
