package capfile

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sort"
	"testing"
)

func smallPcap() *builder {
	return newPcap(le, 0xa1b2c3d4, 1).record(1, 0, frame(60)).record(2, 0, frame(61)).record(3, 0, frame(62))
}

func TestCutAtEveryOffset(t *testing.T) {
	path := save(t, nil)
	for _, b := range []*builder{smallPcap(), oddities()} {
		all, _ := read(t, save(t, b.b))
		for size := magicLength; size < len(b.b) && !t.Failed(); size++ {
			overwrite(t, path, b.b[:size])
			records, info := read(t, path)
			what, cut := fmt.Sprint("cut at ", size), !slices.Contains(b.ends, size)
			same(t, what, append([]Record{}, records...), all[:sort.SearchInts(b.frameEnds, size+1)])
			same(t, what, info.Files[0].CutShort, cut)
			if cut {
				offset := append([]int{0}, b.ends...)[sort.SearchInts(b.ends, size)]
				mentions(t, fmt.Sprint(info.Warnings), path, fmt.Sprintf("cut short at offset %d,", offset))
			}
		}
	}
}

func TestCompressedCutAtEveryOffset(t *testing.T) {
	path, b := save(t, nil), smallPcap()
	all, _ := read(t, save(t, b.b))
	for name := range compressors {
		packed, frameEnds := b.compress(name)
		for size := magicLength; size < len(packed) && !t.Failed(); size++ {
			overwrite(t, path, packed[:size])
			records, info, err := tryRead(path)
			if len(records) < sort.SearchInts(frameEnds, size+1) || err != nil && info != nil {
				t.Fatalf("%s cut at %d: %d frames, %v", name, size, len(records), err)
			}
			same(t, name, append([]Record{}, records...), all[:len(records)])
			if err != nil {
				mentions(t, err.Error(), "cut short")
			} else {
				mentions(t, fmt.Sprint(info.Warnings), "cut short")
			}
		}
	}
}

func TestCorruptionNamesTheOffset(t *testing.T) {
	good := func() *builder { return newPcapng().iface(1).packet(0, 1, frame(60)) }
	for cause, b := range map[string]*builder{
		"claims 4294967295 bytes":      newPcap(le, 0xa1b2c3d4, 1).record(1, 0, frame(60)).add(false, uint64(0), int64(-1)),
		"impossible length 0":          good().add(false, make([]byte, 64)),
		"impossible length 33":         good().add(false, uint32(6), uint32(33), make([]byte, 64)),
		"impossible length 4294967292": good().add(false, uint32(6), int32(-4), make([]byte, 64)),
		"ends with 20":                 good().add(false, uint32(77), uint32(16), uint32(0), uint32(20)),
		"interface 1,":                 good().packet(1, 1, frame(60)),
		"interface 2,":                 good().statistics(2),
		"claims 99 bytes":              good().block(6, make([]byte, 12), uint32(99), uint32(99), frame(60)),
		"claims 98 bytes":              good().block(3, uint32(98), frame(60)),
		"option 1 claims 200":          good().packet(0, 1, frame(60), []byte{1, 0, 200, 0}),
		"byte-order mark":              good().block(0x0a0d0d0a, make([]byte, 16)),
		"version 2":                    good().block(0x0a0d0d0a, uint32(0x1a2b3c4d), uint32(2), int64(-1)),
		"10^-20":                       good().iface(1, good().option(9, byte(20))),
	} {
		path := save(t, b.b)
		records, info, err := tryRead(path)
		same(t, cause, len(records), 1)
		same(t, cause, info.Dropped.Known, false)
		mentions(t, fmt.Sprint(err), path, fmt.Sprintf("corrupt at offset %d, after 1 frame", b.frameEnds[0]), cause)
	}
}

func TestBadChecksumOfCompressedData(t *testing.T) {
	for name := range compressors {
		packed, _ := smallPcap().compress(name)
		packed[len(packed)-1] ^= 1
		records, _, err := tryRead(save(t, packed))
		same(t, name, len(records), 3)
		mentions(t, fmt.Sprint(err), "of the decompressed data", "bad "+name+" data")
	}
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestLengthsDriveNoAllocation(t *testing.T) {
	for _, b := range []*builder{
		newPcapng().iface(1).add(false, uint32(6), uint32(maxBlock), frame(60)),
		newPcapng().add(false, uint32(0xbad), int32(-4), frame(60)),
		newPcap(le, 0xa1b2c3d4, 220).add(false, uint64(0), uint32(maxBlock), uint32(maxBlock), frame(60)),
	} {
		path := save(t, b.b)
		if n := allocated(func() { read(t, path) }); n > 2*largeBuffer {
			t.Errorf("%d bytes allocated for a file of %d", n, len(b.b))
		}
	}
}

func TestWhatIsNotACapture(t *testing.T) {
	packedText, _ := (&builder{order: le}).add(false, "some text\n").compress("gzip")
	for path, want := range map[string]string{
		t.TempDir():                        "it is a folder; name",
		filepath.Join(t.TempDir(), "none"): "; check the path",
		save(t, nil):                       "it is empty; check",
		save(t, []byte("\xd4\xc3")):        "too short",
		save(t, []byte("\ufeff12:00:01 IP 192.0.2.1 > 192.0.2.2\r\n")): "it is text, not a capture; record",
		save(t, packedText):                                     "it is text",
		save(t, []byte("\xfd7zXZ\x00\x00")):                     "xz -dc",
		save(t, []byte("snoop\x00\x00\x00")):                    "editcap",
		save(t, append(make([]byte, 257), "ustar"...)):          "tar archive",
		save(t, []byte("\x7fELF\x02\x01")):                      "starts with 7f 45 4c 46",
		save(t, []byte("\x28\xb5\x2f\xfd\x00\xa0\x01\x00\x00")): "window exceeds 128 MiB",
	} {
		for _, paths := range [][]string{{path}, {save(t, smallPcap().b), path}} {
			_, err := Open(paths)
			mentions(t, fmt.Sprint(err), "cannot read", filepath.Base(path), want)
		}
	}
}

func fuzzFile(f *testing.F, seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	path, second := save(f, nil), save(f, nil)
	f.Fuzz(func(t *testing.T, content []byte) {
		overwrite(t, path, content)
		records, info, err := tryRead(path)
		if err != nil {
			mentions(t, err.Error(), filepath.Base(path))
		}
		var last uint64
		for _, r := range records {
			if r.Number <= last || int(r.Length) < len(r.Data) || info.Interfaces[r.Interface].Link != r.Link ||
				info.Files[0].Compression == "" && !bytes.Contains(content, r.Data) {
				t.Fatalf("after frame %d: %+v", last, r)
			}
			last = r.Number
		}
		overwrite(t, second, content)
		if twice, _, _ := tryRead(path, second); len(twice) != 2*len(records) {
			t.Fatalf("%d frames alone, %d merged with itself", len(records), len(twice))
		}
	})
}

func FuzzPcap(f *testing.F) {
	fuzzFile(f, smallPcap().b, newPcap(bothOrders[1], 0xa1b2cd34, 197).record(1, 0, erf(1, 1)).add(false, uint64(0)).b)
}

func FuzzPcapng(f *testing.F) {
	fuzzFile(f, oddities().b, must(os.ReadFile("../../testdata/formats/v1.pcapng")))
}

func FuzzCompressed(f *testing.F) {
	gzipped, _ := smallPcap().compress("gzip")
	zstandard, _ := smallPcap().compress("zstd")
	fuzzFile(f, gzipped, zstandard)
}

func TestExpansionIsBoundedExceptForFrames(t *testing.T) {
	const repeats = 2000
	big := bytes.Repeat([]byte("a"), 60000)
	for name := range compressors {
		pack := func(data []byte, options ...[]byte) string {
			b := newPcapng().iface(1)
			for range 100 {
				b.packet(0, 1, data, options...)
			}
			var packed bytes.Buffer
			w := compressors[name](&packed)
			must(w.Write(b.b))
			same(t, "closing", w.Close(), nil)
			return save(t, bytes.Repeat(packed.Bytes(), repeats/100))
		}
		records, _, err := tryRead(pack(frame(60), slices.Repeat([][]byte{newPcapng().option(1, big)}, 4)...))
		mentions(t, fmt.Sprint(err), "expand past the limit", name+" -dc")
		same(t, name+": stopped early", len(records) < repeats*3/4, true)
		records, _ = read(t, pack(big))
		same(t, name, len(records), repeats)
	}
}
