package lab

import (
	"fmt"
	"os"
	"reflect"
	"testing"
)

func testTraffic(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	fabric, err := StartFabric()
	must(err)
	must(fabric.Heal())
	traffic, err := fabric.Connect(t.Context(), Workload{
		Verb: Write, Messages: 5, PauseAt: 3, Timeout: 16, Retries: 2, Name: "a <name>", ResponderName: "target",
	})
	must(err)
	defer func() { must(traffic.Close()) }()
	for pid, want := range map[int]string{traffic.PID: "a <name>\n", traffic.ResponderPID: "target\n"} {
		if name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) != want {
			t.Errorf("process %d is named %q, not %q: %v", pid, name, want, err)
		}
	}
	_, err = traffic.Run()
	must(err)
	must(fabric.Drop(A))
	defer func() { must(fabric.Heal()) }()
	got, err := traffic.Run()
	must(err)
	want := Outcome{Completed: 3, Failures: []Failure{{Message: 3, Status: "transport retry counter exceeded"}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
