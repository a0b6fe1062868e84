package standin

import (
	"maps"
	"os"
	"testing"
	"time"
)

func TestOnlyTheFirstCounterFillsTheCache(t *testing.T) {
	m := ForTest(t, Host{Devices: []Device{ConnectX5(0)}})
	driver, err := m.LoadDriver(Firmware{})
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		files []string
		want  Commands
	}{
		{[]string{"hw_counters/out_of_buffer", "hw_counters/packet_seq_err"}, Commands{ForHWCounters: 6}},
		{[]string{"hw_counters/rx_write_requests", "hw_counters/out_of_buffer", "hw_counters/packet_seq_err"}, Commands{ForHWCounters: 3}},
		{[]string{"counters/port_rcv_data", "counters/port_rcv_data", "state", "gids/0"}, Commands{ForCounters: 2, ForPortState: 2}},
	} {
		time.Sleep(2 * cacheLifespan)
		before := driver.Commands("mlx5_0")
		for _, name := range test.files {
			if err := m.Do(func() error { return readOnce(portPath("mlx5_0", 1) + name) }); err != nil {
				t.Fatal(err)
			}
		}
		got := driver.Commands("mlx5_0").Since(before)
		if delete(got, ForSlowRounds); !maps.Equal(got, test.want) {
			t.Errorf("%v cost %v, want %v", test.files, got, test.want)
		}
	}
}

func readOnce(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = file.Read(make([]byte, 64))
	return err
}
