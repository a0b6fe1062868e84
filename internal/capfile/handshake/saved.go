package handshake

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/durable"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// SaveArchive replaces the file at path, all at once, with a pcapng file of an
// Archive's frames. On an error the old file stays.
func SaveArchive(path string, frames []packet.Frame, link packet.LinkType) error {
	return durable.Replace(path, path+".new", func(file io.Writer) error {
		w, err := capfile.NewWriter(file, capfile.Pcapng, capfile.Header{
			Interfaces:  []packet.Interface{{Name: "handshakes", Source: "archive", Link: link}},
			Application: "rocecap",
		})
		if err != nil {
			return err
		}
		for _, f := range frames {
			f.Interface = 0
			w.WriteFrames([]packet.Frame{f})
		}
		return w.Close(time.Now(), nil)
	})
}

// LoadArchive reads what SaveArchive wrote. The archive is never nil: with an
// error it has whatever came before the damage. The error is os.ErrNotExist if
// there is no file.
func LoadArchive(path string) (*Archive, error) {
	a := NewArchive()
	if _, err := os.Stat(path); err != nil {
		return a, err
	}
	if err := a.replay(path); err != nil {
		return a, fmt.Errorf("some saved handshakes are lost, and their connections get no context until they are made again: %w", err)
	}
	return a, nil
}

func (a *Archive) replay(path string) error {
	r, err := capfile.Open([]string{path})
	if err != nil {
		return err
	}
	defer func() {
		a.replayed = 0
		_ = r.Close() // only read from
	}()
	var p roce.Packet
	for {
		record, err := r.Next()
		switch {
		case errors.Is(err, io.EOF) && r.Info().Files[0].CutShort:
			return fmt.Errorf("%q is cut short", path)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case p.ParseWrapped(record.Link, record.Data):
			a.replayed, record.Interface = record.Time, 0
			a.Observe(&record.Frame, &p)
		}
	}
}
