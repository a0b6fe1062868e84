package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestADiskThatFillsAndEmpties(t *testing.T) {
	disk, inside := testenv.SmallDisk(t, "1m")
	if !inside {
		return
	}
	options := Options{Directory: disk + "/store", MinFree: config.Free{Percent: 25}}
	s := must(Open(options))
	kept := must(incident(s, "a", 0, 64*kib))
	var last string
	for i := range 30 {
		last = must(routine(s, "a", i, 64*kib, false))
		if free, _, _ := space(disk); free < 256*kib {
			t.Fatal(free)
		}
	}
	if os.WriteFile(disk+"/filler", make([]byte, 1024*kib), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	eventually(t, "deleting for min_free", func() bool { return len(s.survey().routine.items) <= 6 })
	s.Close()
	_ = os.WriteFile(disk+"/filler", make([]byte, 1024*kib), 0o600) // until it is full
	s = must(Open(options))
	defer s.Close()
	_ = os.WriteFile(disk+"/filler", make([]byte, 1024*kib), 0o600)
	check(t, s.Configure(0, options.MinFree, nil))
	if _, err := routine(s, "a", 40, 8*kib, false); !errors.Is(err, ErrNoRoom) {
		t.Fatal(err)
	}
	present(t, false, last)
	present(t, true, kept)
	check(t, os.Remove(disk+"/filler"))
	must(routine(s, "a", 41, 64*kib, false))
}

func TestTheBudgetHoldsUnderAnyMix(t *testing.T) {
	const budget = 200 * kib
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/notes", make([]byte, 10*kib), 0o600))
	var published sync.Map
	fates := map[string]bool{}
	for round := range uint64(8) {
		s := open(t, dir, budget)
		var writers sync.WaitGroup
		for w := range uint64(3) {
			writers.Go(func() {
				random := rand.New(rand.NewPCG(round, w))
				for range 12 {
					policy, at, size := fmt.Sprint("p", random.IntN(3)), random.IntN(20), 8*random.IntN(4*kib)
					var path string
					var err error
					switch choice := random.IntN(12); choice {
					case 0, 1:
						path, err = incident(s, policy, at, size)
					case 2:
						s.rescan()
					default:
						path, err = routine(s, policy, at, size, choice%2 == 0)
					}
					published.Store(path, true)
					if used := s.Usage().Bytes; used > budget || err != nil && !errors.Is(err, ErrNoRoom) {
						t.Error(used, err)
					}
				}
			})
		}
		writers.Wait()
		s.Close()
		usage := s.Usage()
		paths, total := files(dir)
		// Close removes the pid file.
		if total > budget || usage.Bytes-total != int64(len(fmt.Sprintln(os.Getpid()))) {
			t.Fatalf("round %d: %d bytes on disk, %+v", round, total, usage)
		}
		for _, path := range paths {
			if stem, isJSON := strings.CutSuffix(path, extJSON); isJSON {
				present(t, true, stem+extCapture)
			}
		}
		for stored := range published.Range {
			switch path, _ := stored.(string); {
			case path == "" || exists(path):
			case exists(path + ".zst"):
				fates["compressed"] = true
			case strings.Contains(path, "/"+incidentFolder+"/"):
				fates["deleted incident"] = true
			default:
				fates["deleted"] = true
			}
		}
	}
	present(t, true, dir+"/notes")
	if len(fates) != 3 {
		t.Fatalf("the mix missed a case: %v", fates)
	}
}
