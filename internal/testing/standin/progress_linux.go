package standin

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"
)

// progressFile is struct progress of lib/standin.h.
type progressFile struct {
	Released, Delivered, Lost, Finished, Flows, Bytes, Sniffing, Rate, Sent uint64
	Times                                                                   [65536]int64
}

func progressName(device string, port int) string {
	return fmt.Sprintf("%s.%d.progress", device, port)
}

func newProgressFile(released bool) []byte {
	data := make([]byte, binary.Size(progressFile{}))
	binary.NativeEndian.PutUint64(data, uint64(bit(released)))
	return data
}

// Progress is how far a port's feed has come in the latest process.
type Progress struct {
	// Delivered frames took a buffer, and Lost ones found none.
	Delivered, Lost int
	Finished        bool
	// Flows counts the sniffer flows ever made on the port, by any process.
	Flows int
	// Sniffing is whether one is there now.
	Sniffing bool
	// Bytes would have crossed PCIe: the frames' data that was written, their completions and their descriptors.
	// The link's own framing is left out.
	Bytes int64
	// Times are when the first 65536 frames were on the wire, in Unix nanoseconds.
	Times []int64
}

// Progress may be called while a program runs.
func (m *Machine) Progress(device string, port int) (Progress, error) {
	data, err := os.ReadFile(filepath.Join(m.dir, progressName(device, port)))
	if err != nil {
		return Progress{}, err
	}
	f := new(progressFile)
	if err := binary.Read(bytes.NewReader(data), binary.NativeEndian, f); err != nil {
		return Progress{}, err
	}
	return Progress{
		Delivered: int(f.Delivered), Lost: int(f.Lost), Finished: f.Finished != 0, Flows: int(f.Flows),
		Sniffing: f.Sniffing != 0, Bytes: int64(f.Bytes),
		Times: slices.Clone(f.Times[:min(f.Delivered+f.Lost, uint64(len(f.Times)))]),
	}, nil
}

// Release starts every feed that has Hold set.
func (m *Machine) Release() error { return m.setReleased(true) }

// Hold stops every feed until the next Release.
func (m *Machine) Hold() error { return m.setReleased(false) }

func (m *Machine) setReleased(released bool) error {
	for _, d := range m.host.Devices {
		for i := range d.Ports {
			if err := m.setProgress(d.Name, i+1, unsafe.Offsetof(progressFile{}.Released), uint64(bit(released))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Machine) setProgress(device string, port int, offset uintptr, value uint64) error {
	f, err := os.OpenFile(filepath.Join(m.dir, progressName(device, port)), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(binary.NativeEndian.AppendUint64(nil, value), int64(offset))
	return errors.Join(err, f.Close())
}
