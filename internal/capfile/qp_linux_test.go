package capfile

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestQPsThatDoNotFitOnTheDiskAreCounted(t *testing.T) {
	if ranInChild(t) {
		return
	}
	var original unix.Rlimit
	noError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &original))
	defer func() { noError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &original)) }()
	noError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 64 << 10, Max: original.Max}))
	for framesAfter := range 2 { // on the statistics, then on a frame
		w, path := create(t, Pcapng, twoPorts())
		w.WriteFrames(numbered(100, 60))
		w.AddQPs(connectedQPs(2, 1000))
		w.WriteFrames(numbered(framesAfter, 60))
		err := w.Close(time.Now(), nil)
		_, omitted := recordedQPs(t, contents(t, path))
		if written, _ := w.Written(); !errors.Is(err, syscall.EFBIG) || written != 100 || omitted != 1000 {
			t.Errorf("%d frames written, %d QPs omitted: %v", written, omitted, err)
		}
	}
}
