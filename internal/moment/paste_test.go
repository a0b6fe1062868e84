package moment

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

func TestEveryPrintedTimeCanBePasted(t *testing.T) {
	defer func(was *time.Location) { time.Local = was }(time.Local)
	random := rand.New(rand.NewPCG(3, 4))
	for _, name := range []string{"UTC", "Asia/Kolkata", "Asia/Kathmandu", "America/Sao_Paulo", "America/New_York", "Europe/London", "Europe/Dublin",
		"Europe/Moscow", "Asia/Shanghai", "Australia/Lord_Howe", "Pacific/Guam"} {
		time.Local = zone(t, name)
		for i := range 300 {
			at := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(random.IntN(365*86400e3)) * time.Millisecond)
			if _, change := at.Local().ZoneBounds(); i%2 == 0 && change.Year() == 2026 {
				at = change.Add(time.Duration(random.IntN(4*3600)-2*3600) * time.Second)
			}
			for _, printed := range []string{text.Stamp(at), text.Cell(at, 3), text.Date(at), text.Clock(at), text.Local(text.Date(at), at),
				text.Local(text.Clock(at), at), text.LocalWithDates(text.Clock(at), at)} {
				w, err := rangeOf(t, printed, "", time.Local).Resolve([]Window{Between(at.Add(-3*time.Hour), at.Add(3*time.Hour))})
				if err != nil || !w.From().Equal(at) {
					t.Fatalf("in %s, %q is read as %v, not %v: %v", name, printed, w.From(), at.UTC(), err)
				}
			}
		}
	}
}
