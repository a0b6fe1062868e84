package capfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// builder makes files that no installed program writes.
type builder struct {
	order binary.ByteOrder
	b     []byte
	// frameEnds has the offset past each frame, and ends that past each block.
	frameEnds, ends []int
}

var bothOrders = []binary.ByteOrder{binary.LittleEndian, binary.BigEndian}

func (b *builder) encode(fields ...any) (out []byte) {
	for _, field := range fields {
		if text, ok := field.(string); ok {
			field = []byte(text)
		}
		out = must(binary.Append(out, b.order, field))
	}
	return out
}

func pad(b []byte) []byte { return append(slices.Clone(b), make([]byte, -len(b)&3)...) }

func (b *builder) option(code uint16, value ...any) []byte {
	v := b.encode(value...)
	return b.encode(code, uint16(len(v)), pad(v))
}

func (b *builder) add(isFrame bool, fields ...any) *builder {
	b.b = append(b.b, b.encode(fields...)...)
	b.ends = append(b.ends, len(b.b))
	if isFrame {
		b.frameEnds = append(b.frameEnds, len(b.b))
	}
	return b
}

func (b *builder) block(kind uint32, fields ...any) *builder {
	body := pad(b.encode(fields...))
	length := uint32(len(body) + 12)
	return b.add(kind == 2 || kind == 3 || kind == 6, kind, length, body, length)
}

func (b *builder) section(order binary.ByteOrder) *builder {
	b.order = order
	return b.block(0x0a0d0d0a, uint32(0x1a2b3c4d), uint16(1), uint16(0), int64(-1))
}

func (b *builder) iface(link uint16, options ...[]byte) *builder {
	return b.block(1, link, uint16(0), uint32(0), slices.Concat(options...))
}

func (b *builder) packet(id uint32, ticks uint64, data []byte, options ...[]byte) *builder {
	return b.block(6, id, uint32(ticks>>32), uint32(ticks), uint32(len(data)), uint32(len(data)), pad(data), slices.Concat(options...))
}

func (b *builder) statistics(id uint32, options ...[]byte) *builder {
	return b.block(5, id, uint64(0), slices.Concat(options...))
}

func newPcapng() *builder { return new(builder).section(binary.LittleEndian) }

func newPcap(order binary.ByteOrder, magic, link uint32) *builder {
	return (&builder{order: order}).add(false, magic, uint16(2), uint16(4), uint64(0), uint32(65535), link)
}

func (b *builder) record(seconds, fraction uint32, data []byte) *builder {
	return b.add(true, seconds, fraction, uint32(len(data)), uint32(len(data)), data)
}

// frame is an Ethernet frame of a type that is set aside for experiments.
func frame(length int) []byte {
	b := bytes.Repeat([]byte{byte(length)}, length)
	copy(b[12:], "\x88\xb5")
	return b
}

// oddities has every kind of block, and clocks of every kind, in sections of both byte orders.
func oddities() *builder {
	b := new(builder)
	for _, order := range bothOrders {
		b.section(order).iface(1)
		b.block(3, uint32(61), frame(61))
		b.block(0xbad, uint32(32473), "custom").block(0x40000bad, uint32(32473), "data")
		b.block(0x80000123, "a block for local use").block(4, uint32(0))
		b.block(9, "__REALTIME_TIMESTAMP=1700000000000000\nMESSAGE=hello\n")
		b.block(2, uint16(0), uint16(3), uint32(395812), uint32(77), uint32(62), uint32(100), frame(62))
		for i, c := range []struct {
			resolution byte
			ticks      uint64
		}{
			{0, 1_700_000_000}, {3, 1_700_000_000_123}, {9, 1_700_000_000_123_456_789}, {10, 17_000_000_001_234_567_891},
			{0x80, 1_700_000_000}, {0x80 | 10, 1_700_000_000<<10 | 1023}, {0x80 | 20, 1_700_000_000<<20 | 12345}, {0x80 | 32, 1_700_000_000<<32 | 0xfedcba98},
		} {
			b.iface(1, b.option(9, c.resolution)).packet(uint32(i+1), c.ticks, frame(60+i), b.option(1, "a comment"))
		}
		b.statistics(0, b.option(5, uint64(3)))
	}
	return b
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func save(t testing.TB, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "capture")
	overwrite(t, path, content)
	return path
}

func overwrite(t testing.TB, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

var compressors = map[string]func(io.Writer) compressor{
	"gzip": func(w io.Writer) compressor { return gzip.NewWriter(w) },
	"zstd": func(w io.Writer) compressor { return must(zstd.NewWriter(w, zstd.WithWindowSize(1<<16))) },
}

// compress flushes after each of the builder's blocks, and returns the offsets at which that left each frame whole.
func (b *builder) compress(name string) (packed []byte, frameEnds []int) {
	var out bytes.Buffer
	w, start := compressors[name](&out), 0
	for _, end := range b.ends {
		must(must(w.Write(b.b[start:end])), w.Flush())
		if start = end; slices.Contains(b.frameEnds, end) {
			frameEnds = append(frameEnds, out.Len())
		}
	}
	must(0, w.Close())
	return out.Bytes(), frameEnds
}

// tryRead gives no Info if Open failed, and no error for io.EOF.
func tryRead(paths ...string) (records []Record, info *Info, err error) {
	r, err := Open(paths)
	if err != nil {
		return nil, nil, err
	}
	defer r.Close()
	for {
		record, err := r.Next()
		if errors.Is(err, io.EOF) {
			return records, r.Info(), nil
		} else if err != nil {
			return records, r.Info(), err
		}
		kept := *record
		kept.Data = bytes.Clone(record.Data)
		records = append(records, kept)
	}
}

func read(t *testing.T, paths ...string) ([]Record, *Info) {
	t.Helper()
	records, info, err := tryRead(paths...)
	if err != nil {
		t.Fatal(err)
	}
	return records, info
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func mentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) || strings.Contains(text, "\n") {
			t.Errorf("%q is not one line that says %q", text, part)
		}
	}
}
