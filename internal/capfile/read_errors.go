package capfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"syscall"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"

	"github.com/rocecap/rocecap/internal/text"
)

// corruption says what is wrong with the record or block that is being read.
type corruption string

func (c corruption) Error() string { return string(c) }

func nameOf(path string) string {
	if path == Stdin {
		return "standard input"
	}
	return strconv.Quote(path)
}

// CannotRead words the failure to open a path, with its remedy.
func CannotRead(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	remedy := ""
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		remedy = "; check the path"
	case errors.Is(err, fs.ErrPermission):
		remedy = "; captures are private to their owner, so use sudo or have it handed over with chown"
	case errors.Is(err, syscall.EMFILE):
		remedy = "; merge fewer files at once, or raise ulimit -n"
	}
	return fmt.Errorf("cannot read %s: %w%s", nameOf(path), err, remedy)
}

// where gives the offset of the record or block that is being read.
func (f *file) where() string {
	if f.about().Compression != "" {
		return fmt.Sprintf("offset %d of the decompressed data", f.at)
	}
	return fmt.Sprintf("offset %d", f.at)
}

// explain turns what stopped a file into a message.
func (f *file) explain(err error) error {
	about := f.about()
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%w (at %s)", CannotRead(about.Path, err), f.where())
	}
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return CannotRead(about.Path, fmt.Errorf("at %s its zstd window exceeds %d MiB; pipe it through zstd -dc --long=31", f.where(), maxZstdWindow>>20))
	}
	if errors.Is(err, errExpansion) {
		return CannotRead(about.Path, fmt.Errorf("after %s, its comments and other metadata expand past the limit of %s plus %d times "+
			"the compressed size; if you trust it, pipe it through %s -dc, and read -",
			text.Count(f.frames, "frame"), text.Size(freeExpansion), expansionRatio, about.Compression))
	}
	if _, ok := errors.AsType[corruption](err); !ok {
		err = fmt.Errorf("bad %s data (%w)", about.Compression, err)
	}
	return fmt.Errorf("%s is corrupt at %s, after %s: %w; copy it again, or use the frames before",
		nameOf(about.Path), f.where(), text.Count(f.frames, "frame"), err)
}

const convert = "; convert it with editcap -F pcapng"

var otherFormats = []struct {
	offset         int
	magic, verdict string
}{
	{0, "\xfd7zXZ\x00", "it is compressed with xz; pipe it through xz -dc, and read -"},
	{0, "BZh", "it is compressed with bzip2; pipe it through bzip2 -dc, and read -"},
	{0, "\x04\x22\x4d\x18", "it is compressed with lz4; pipe it through lz4 -dc, and read -"},
	{0, "\x1f\x8b", "it is compressed twice; decompress it once first"},
	{0, "\x28\xb5\x2f\xfd", "it is compressed twice; decompress it once first"},
	{0, "PK\x03\x04", "it is a zip archive; unpack it first"},
	{0, "7z\xbc\xaf", "it is a 7z archive; unpack it first"},
	{257, "ustar", "it is a tar archive; unpack it first"},
	{0, "snoop\x00", "it is a snoop capture" + convert},
	{0, "GMBU", "it is a Network Monitor capture" + convert},
	{0, "\xff\xfe", "it is UTF-16 text, as PowerShell's > makes of any output; write the capture with -w FILE"},
	{0, "\n\n\n", "it is text, or a pcapng file whose line ends were converted; copy the capture as binary"},
}

// notACapture says what a file that starts with head is instead.
func notACapture(head []byte) error {
	if len(head) == 0 {
		return errors.New("it is empty; check that the capture or the copy succeeded")
	}
	for _, other := range otherFormats {
		if bytes.HasPrefix(head[min(other.offset, len(head)):], []byte(other.magic)) {
			return errors.New(other.verdict)
		}
	}
	if len(head) < magicLength {
		return errors.New("it is too short to be a capture; check that the capture or the copy succeeded")
	}
	if isText(head[:min(len(head), 512)]) {
		return errors.New("it is text, not a capture; record with -w FILE, or convert a hex dump with text2pcap")
	}
	return fmt.Errorf("it is neither pcap nor pcapng (it starts with % x); if Wireshark opens it, convert it with editcap -F pcapng", head[:magicLength])
}

func isText(b []byte) bool {
	for utf8.FullRune(b) {
		r, size := utf8.DecodeRune(b)
		if r == utf8.RuneError || r < '\t' || r > '\r' && r < ' ' {
			return false
		}
		b = b[size:]
	}
	return true
}
