package plaintext

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"

	"github.com/rocecap/rocecap/internal/units"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ReadFile returns a text file as UTF-8, with \n for line ends and no byte
// order mark. It takes UTF-8 and UTF-16, and reads at most limit bytes and one
// more, so an endless file is refused too. Its errors name the file.
func ReadFile(path string, limit int64) (string, error) {
	data, err := readAtMost(path, limit+1)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return "", fmt.Errorf("cannot read %s: %w", Line(path), err)
	}
	if int64(len(data)) > limit {
		return "", fmt.Errorf("%s is larger than the limit of %s", Line(path), units.Size(limit))
	}
	data, err = toUTF8(data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("%s is not a text file: save it as UTF-8 or UTF-16", Line(path))
	}
	// Files joined by cat have a mark at the start of each part.
	return strings.ReplaceAll(lineEnds.Replace(string(data)), "\ufeff", ""), nil
}

func readAtMost(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, limit))
}

// toUTF8 knows UTF-16 by its byte order mark, or else by the zero half of a
// first character that is ASCII.
func toUTF8(data []byte) ([]byte, error) {
	var order unicode.Endianness
	switch {
	case len(data) < 2:
		return data, nil
	case data[0] == 0xff && data[1] == 0xfe, data[1] == 0:
		order = unicode.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0:
		order = unicode.BigEndian
	default:
		return data, nil
	}
	if len(data)%2 != 0 {
		return nil, io.ErrUnexpectedEOF
	}
	return unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data)
}
