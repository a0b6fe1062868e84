package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errTooLarge = errors.New("too large")

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ReadFile returns a text file as UTF-8, with \n for line ends and no byte
// order mark. It takes UTF-8, and UTF-16 with a mark. It stops reading past the
// limit, so an endless file is refused too. Its errors name the file.
func ReadFile(path string, limit int64) (string, error) {
	data, err := readAtMost(path, limit)
	if errors.Is(err, errTooLarge) {
		return "", fmt.Errorf("%s is larger than the limit of %s", Line(path), Size(limit))
	}
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return "", fmt.Errorf("cannot read %s: %w", Line(path), err)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("%s is not a text file: save it as UTF-8, or as UTF-16 with a byte-order mark", Line(path))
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
	if stat, err := file.Stat(); err == nil && stat.Mode().IsRegular() && stat.Size() > limit {
		return nil, errTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, errTooLarge
	}
	return data, err
}
