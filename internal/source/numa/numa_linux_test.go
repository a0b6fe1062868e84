package numa

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"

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

func TestTheKernelTakesAPreferredNode(t *testing.T) {
	mapping, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(mapping) }()
	if err = prefer(mapping, 0); errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		t.Skip("this kernel or container has no memory policies")
	}
	maps, _ := os.ReadFile("/proc/self/numa_maps")
	if want := fmt.Sprintf("%x prefer:0", uintptr(unsafe.Pointer(&mapping[0]))); err != nil || !strings.Contains(string(maps), want) {
		t.Errorf("%v; numa_maps lacks %q", err, want)
	}
}
