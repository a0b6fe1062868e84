package numa

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestWithin(t *testing.T) {
	var allowed unix.CPUSet
	for cpu := range 8 {
		allowed.Set(cpu)
	}
	for list, want := range map[string]int{"0-1,4-5,7\n": 5, "6-15": 2, "0-7": 0, "16-31": 0, "": 0} {
		got := 0
		if n := within(list, &allowed); n != nil {
			got = n.cpus.Count()
		}
		if got != want {
			t.Errorf("%q gives %d CPUs, want %d", list, got, want)
		}
	}
}

func TestEnterAndLeave(t *testing.T) {
	current := func() (set unix.CPUSet) {
		if err := unix.SchedGetaffinity(0, &set); err != nil {
			t.Fatal(err)
		}
		return set
	}
	all, node := current(), &Node{}
	for cpu := 0; node.cpus.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			node.cpus.Set(cpu)
		}
	}
	leave := node.Enter()
	inside := current()
	leave()
	if inside != node.cpus || current() != all {
		t.Errorf("ran on %d CPUs inside and %d after, of %d", inside.Count(), new(current()).Count(), all.Count())
	}
}
