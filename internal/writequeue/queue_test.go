package writequeue

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func telling(out io.Writer) *Queue {
	return New(out, Options{TellLoss: func(lost uint64) error {
		_, err := fmt.Fprintln(out, "lost", lost)
		return err
	}})
}

func TestABlockedReaderLosesWholeMessagesAndIsToldWhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		q := telling(writer)
		const size, sent = 1024, 1500
		var want strings.Builder
		for i := range sent {
			if fmt.Fprintf(q, "%*d\n", size-1, i); i < maxBytes/size {
				fmt.Fprintf(&want, "%*d\n", size-1, i)
			}
		}
		q.Flush(time.Minute)
		if s := q.State(); s.Lost != sent-maxBytes/size || s.Stalled != time.Minute {
			t.Errorf("%+v", s)
		}
		go func() {
			q.Flush(time.Minute)
			fmt.Fprintln(q, "last")
			q.Flush(time.Minute)
			_ = writer.Close()
		}()
		got, _ := io.ReadAll(reader)
		if string(got) != want.String()+"lost 476\nlast\n" || q.State().Stalled != 0 {
			t.Errorf("%d bytes came, ending in %q", len(got), got[max(0, len(got)-30):])
		}
	})
}

// disk refuses writes while it is full.
type disk struct {
	text strings.Builder
	full atomic.Bool
}

func (d *disk) Write(b []byte) (int, error) {
	if d.full.Load() {
		return 0, errors.New("no space")
	}
	return d.text.Write(b)
}

func TestFailedWritesAreToldOfWithoutAFurtherMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out disk
		out.full.Store(true)
		q := telling(&out)
		fmt.Fprintln(q, "one")
		fmt.Fprintln(q, "two")
		time.Sleep(time.Minute + retryInterval/2)
		if s := q.State(); s.Lost != 2 || s.Failure == nil {
			t.Errorf("%+v", s)
		}
		out.full.Store(false)
		time.Sleep(retryInterval)
		if s := q.State(); s != (State{Lost: 2}) || out.text.String() != "lost 2\n" {
			t.Errorf("%+v, %q", s, &out.text)
		}
	})
}

func TestMaxWaitIsSpentOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		q, start := New(writer, Options{MaxWait: time.Second}), time.Now()
		for range 10 {
			fmt.Fprintln(q, "line")
		}
		if waited := time.Since(start); waited != time.Second {
			t.Errorf("waited %v", waited)
		}
		_ = reader.Close()
	})
}
