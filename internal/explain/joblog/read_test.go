package joblog

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/rocecap/rocecap/internal/text"
)

// filler makes a log too long to be a paste.
var filler = strings.Repeat("loss 0.00000000 at step 17 of 1000, eta 01:02:03, data from 203.0.113.9\n", maxPaste/64)

func ncclError(host string) string {
	return fmt.Sprintf("%s:7:1 [0] net_ib.cc:1 NCCL WARN %s\n", host, ncclMessage)
}

const (
	ncclMessage = "NET/IB: Got completion from peer 198.51.100.2<1> with status=12 opcode=0 len=0 vendor err 129 (Send) localGid ::ffff:192.0.2.1 remoteGids::ffff:192.0.2.2 hca mlx5_0"
	ncclEnds    = "from 192.0.2.1 to 192.0.2.2 (TCP address 198.51.100.2)"
)

func eachLineOf(s string, change func(string) string) string {
	lines := strings.Split(s, "\n")
	for i := range lines {
		lines[i] = change(lines[i])
	}
	return strings.Join(lines, "\n")
}

func TestAsSavedOrLaunched(t *testing.T) {
	utf16, word := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder(), regexp.MustCompile(`error|completion|retry`)
	random := rand.NewChaCha8([32]byte{})
	junk := make([]byte, 3*maxPiece)
	_, _ = random.Read(junk)
	variants := map[string]func(string) string{
		"CRLF and a mark": func(s string) string { return "\ufeff" + strings.ReplaceAll(s+"\n", "\n", "\r\n") },
		"UTF-16":          func(s string) string { encoded, _ := utf16.String(s); return encoded },
		"grep's colours":  func(s string) string { return filler + word.ReplaceAllString(s, "\x1b[01;31m\x1b[K$0\x1b[m\x1b[K") },
		"no-break spaces": func(s string) string { return filler + strings.ReplaceAll(s, " ", "\u00a0") },
		"smart quotes":    func(s string) string { return strings.ReplaceAll(s, `"`, "”") },
		"junk":            func(s string) string { return string(junk) + "\n" + s + "\n" + string(junk) },
		"a progress bar": func(s string) string {
			return strings.Repeat("\r 45%|██▌  | 9/20 [01:00:12<00:10:00, 1it/s]", 1000) + "\r" + s
		},
	}
	for _, prefix := range []string{" 12: ", "[1,12]<stderr>:", "[prterun-n1-77@1,12]<stdout>: ", "[12] ", "[rank12]: ", "3: [default0]:[rank3]:", "[pod/job-0/main] ", "(Worker pid=77) ", "> > "} {
		variants[prefix] = func(s string) string { return eachLineOf(s, func(line string) string { return prefix + line }) }
	}
	for name, change := range variants {
		for _, sample := range samples {
			log := read(t, change(sample.log))
			if strings.Contains(name, "pid=77") && log.Clues[0].PID == 77 { // It is taken if there is no other.
				log.Clues[0].PID = 0
			}
			if got := summaries(log); !slices.Equal(got, []string{sample.want}) {
				t.Errorf("with %q:\n got: %q\nwant: %q", name, got, sample.want)
			}
		}
	}
}

func TestWrappedPastes(t *testing.T) {
	for _, sample := range samples[:len(samples)-1] {
		for _, width := range []int{80, 100, 132} {
			atWidth := eachLineOf(sample.log, func(line string) string {
				var rows []string
				for row := range slices.Chunk([]byte(line), width) {
					rows = append(rows, strings.TrimRight(string(row), " "))
				}
				return strings.Join(rows, "\n")
			})
			expect(t, atWidth, sample.want)
			expect(t, eachLineOf(sample.log, func(line string) string { return strings.Join(text.Wrap(line, width+20), "\n") }), sample.want)
		}
	}
}

func TestAnErrorAnywhereInALongLineCountsOnce(t *testing.T) {
	for at := maxPiece - maxMessage - 400; at < maxPiece+100; at += 23 {
		log := read(t, "\n"+strings.Repeat("= ", at/2)+strings.TrimSpace(ncclError("gpu1"))+strings.Repeat(" =", maxPaste))
		if got := summaries(log); !slices.Equal(got, []string{"nccl: " + retries + ", on gpu1 mlx5_0, pid 7, " + ncclEnds}) || log.Clues[0].Line != 2 || log.Lines != 2 {
			t.Errorf("at byte %d: %q in %d lines", at, got, log.Lines)
		}
	}
}

func TestRanksThatInterleave(t *testing.T) {
	const first, second = "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)\n", "RC QP %#x wqe[0]: SEND [rqpn %#x dlid=9]\n"
	for _, labels := range [][2]string{{"[n1:1:0:1] a.c:1  ", "[n1:2:0:2] a.c:1  "}, {"0: ", "1: "}, {"2027-01-01T10:00:00Z [1,0]<stderr>:", "2027-01-01T10:00:00Z [1,1]<stderr>:"}} {
		a, b := labels[0], labels[1]
		log := read(t, a+first+b+first+"other\n"+a+fmt.Sprintf(second, 0xa, 0xa0)+b+fmt.Sprintf(second, 0xb, 0xb0))
		if c := log.Clues; len(c) != 2 || c[0].Line != 1 || c[0].Local.QPN != 0xa || c[0].Remote.QPN != 0xa0 || c[1].Local.QPN != 0xb || c[1].Status != retries {
			t.Errorf("with %q: %q", labels, summaries(log))
		}
	}
}

func TestAPyTorchJob(t *testing.T) {
	const (
		setup = "0: gpu1:7:7 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/RoCE [1]mlx5_1:1/RoCE [RO]; OOB eth0:198.51.100.1<0>\n" +
			"1: gpu2:8:8 [0] NCCL INFO Bootstrap: Using eth0:198.51.100.2<0>\n" +
			"0: 2027-01-01 10:00:00,000 - INFO - step 17\n0: built on a day in the year 2020-01-01 00:00:00\n"
		flush  = "1: gpu2:8:9 [0] a.cc:1 NCCL WARN NET/IB : Got completion with error 5, opcode 0\n"
		report = "0: [rank3]:[E101 10:00:40.000000000 ProcessGroupNCCL.cpp:1] [PG 0 Rank 3] watchdog thread terminated with exception\n0: [rank3]: Last error:\n0: [rank3]: " + ncclMessage + "\n" +
			"slurmstepd: error: *** STEP 1.0 ON gpu1 CANCELLED AT 2027-01-01T10:05:00 ***\n"
		when = ", between 2027-01-01 10:00:00.000 UTC and 2027-01-01 10:00:40.000 UTC"
	)
	expect(t, setup+filler+flush+"0: "+ncclError("gpu1")+report,
		"nccl: "+retries+when+", on gpu1 mlx5_0, pid 7, from 192.0.2.1 (TCP address 198.51.100.1) to gpu2 192.0.2.2 (TCP address 198.51.100.2) (2 times)",
		"nccl: Work Request Flushed Error"+when+", on gpu2, pid 8, from TCP address 198.51.100.2 (follows from another error)")
	// The report comes after the error that it quotes, so its stamp is the latest time and not the earliest.
	expect(t, setup+report, "nccl: "+retries+when+", on gpu1 mlx5_0, from 192.0.2.1 to gpu2 192.0.2.2 (TCP address 198.51.100.2)")
	expect(t, report, "nccl: "+retries+", before 2027-01-01 10:00:40.000 UTC, on mlx5_0, "+ncclEnds)
}

func TestTimesOfNeighbours(t *testing.T) {
	const early, late, rping = "[2027-01-01 10:00:00] a\n", "[2027-01-01 10:00:09] b\n", "cq completion failed status 12\n"
	at := func(second int) time.Time { return time.Date(2027, 1, 1, 10, 0, second, 0, time.UTC) }
	for input, want := range map[string][2]time.Time{
		early + rping + late: {at(0), at(10)},
		early + rping:        {at(0), {}},
		rping + late:         {{}, at(10)},
		late + rping + early: {at(9), {}},
		rping:                {},
	} {
		c := read(t, input).Clues[0]
		if from, to := c.Window(); [2]time.Time{from, to} != want || c.Time.IsZero() != (want[0].IsZero() || want[1].IsZero()) {
			t.Errorf("%q is at %v, from %v to %v", input, c.Time, from, to)
		}
	}
}

func TestALogInJSON(t *testing.T) {
	line := strings.NewReplacer("<", `\u003c`, ">", `\u003e`, "\n", `\n`).Replace(ncclError("gpu1"))
	expect(t, `{"log":"`+line+`","stream":"stdout","time":"2027-01-01T10:00:00.25Z"}`, "nccl: "+retries+", at 2027-01-01 10:00:00.250 UTC, on gpu1 mlx5_0, pid 7, "+ncclEnds)
}

func TestBothEndsOfPerftestInOneLog(t *testing.T) {
	const ends = " local address: LID 0x0%d QPN 0x001%[1]d PSN 0x1\n remote address: LID 0x0%d QPN 0x001%[2]d PSN 0x1\n"
	expect(t, fmt.Sprintf(ends, 1, 2)+fmt.Sprintf(ends, 2, 1)+" Failed status 12: wr_id 0 syndrom 0x81\n", "perftest: "+retries+", LID 2 QP 0x12, LID 1 QP 0x11")
}

func TestPerftestsErrorsComeFirstInAFile(t *testing.T) {
	const run = " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\n Dual-port       : OFF\t\tDevice         : mlx5_%d\n" +
		" local address: LID 0x01 QPN 0x001%[1]d PSN 0x1\n remote address: LID 0x02 QPN 0x002%[1]d PSN 0x1\n"
	expect(t, fmt.Sprintf(run, 1)+fmt.Sprintf(run, 2),
		"perftest: "+retries+", on mlx5_1, from LID 1 QP 0x11 to LID 2 QP 0x21", "perftest: "+retries+", on mlx5_2, from LID 1 QP 0x12 to LID 2 QP 0x22")
}

func TestAPasteMayBeginAtTheRemoteEnd(t *testing.T) {
	expect(t, "remote address: LID 0x0000, QPN 0x000018, PSN 0xec030e, GID ::ffff:192.0.2.2\nFailed status transport retry counter exceeded (12) for wr_id 2",
		"pingpong: "+retries+", to 192.0.2.2 QP 0x18")
}

func TestOrderAndRepeats(t *testing.T) {
	stamped := func(clock, host string) string { return "[2027-01-01 " + clock + "] " + ncclError(host) }
	log := read(t, stamped("10:00:05", "b")+stamped("10:00:01", "a")+stamped("10:00:06", "b")+stamped("10:00:40", "b"))
	var got []string
	for _, c := range log.Clues {
		got = append(got, fmt.Sprint(c.Host, c.Line, c.Repeats))
	}
	if !slices.Equal(got, []string{"a2 0", "b1 1", "b4 0"}) || log.Errors != 4 {
		t.Errorf("%q of %d errors", got, log.Errors)
	}
}

func TestABigJobIsBoundedAndCounted(t *testing.T) {
	const ranks = 5000
	var job strings.Builder
	for rank := range ranks {
		fmt.Fprintf(&job, "gpu%d:7:8 [0] a.cc:1 NCCL WARN NET/IB : Got completion with error 5, opcode 0\n", rank)
	}
	job.WriteString(strings.Repeat(ncclError("culprit"), ranks))
	log := read(t, job.String())
	if len(log.Clues) != 1+MaxClues || log.Errors != 2*ranks || log.LeftOut != ranks-MaxClues || log.Lines != 2*ranks {
		t.Fatalf("%d clues of %d errors in %d lines, and %d left out", len(log.Clues), log.Errors, log.Lines, log.LeftOut)
	}
	if c := log.Clues; c[0].Host != "culprit" || c[0].Repeats != ranks-1 || c[1].Host != "gpu0" || c[MaxClues].Host != fmt.Sprint("gpu", ranks-1) {
		t.Errorf("the first are %q and %q, and the last is %q", c[0].Summary(), c[1].Summary(), c[MaxClues].Summary())
	}
}

func TestAFailedReadIsAnError(t *testing.T) {
	broken := errors.New("broken")
	for _, start := range []string{"a\n", filler} {
		if _, err := Read(io.MultiReader(strings.NewReader(start), iotest.ErrReader(broken)), now); !errors.Is(err, broken) {
			t.Errorf("after %d bytes: %v", len(start), err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, sample := range samples {
		f.Add(sample.log)
	}
	f.Add("Wed Dec 30 08:00:00 UTC 2020 10.0.0.2 qpn 0x12 yesterday 2:05 pm")
	f.Fuzz(func(t *testing.T, input string) {
		log := read(t, input)
		errors := log.LeftOut
		for _, c := range log.Clues {
			errors += 1 + c.Repeats
			if s := c.Summary(); s == "" || s != text.Line(s) || c.Line < 1 || c.Line > log.Lines || len(c.Text) > 2*maxText {
				t.Errorf("line %d of %d is %q", c.Line, log.Lines, s)
			}
			if from, to := c.Window(); !to.IsZero() && from.After(to) {
				t.Errorf("from %v to %v", from, to)
			}
		}
		if _, err := text.MarshalJSON(log); err != nil || errors != log.Errors {
			t.Errorf("%d errors are counted as %d: %v", errors, log.Errors, err)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	for name, line := range map[string]string{
		"progress": "12: [2027-01-01 10:00:00] iteration 1700/ 50000 | consumed samples: 870400 | elapsed time per iteration (ms): 1234.5 | lm loss: 2.345678E+00 |\n",
		"info":     "12: gpu1:946:988 [0] NCCL INFO Channel 03/0 : 8[0] -> 16[0] [send] via NET/IB/0/GDRDMA\n",
		"errors":   "12: [2027-01-01 10:00:00] " + ncclError("gpu1"),
	} {
		b.Run(name, func(b *testing.B) {
			log := strings.Repeat(line, 20000)
			b.SetBytes(int64(len(log)))
			for b.Loop() {
				read(b, log)
			}
		})
	}
}
