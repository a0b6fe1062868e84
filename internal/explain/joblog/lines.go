package joblog

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

const (
	// A longer line is read in pieces, which overlap by more than any error's length.
	maxPiece = 16 << 10
	overlap  = 1 << 10
)

// eachLine calls visit with each line and its number. A progress bar's \r starts a new line under the same number, so
// that the numbers are grep's. The bytes are good until visit returns.
func eachLine(r io.Reader, visit func(number int, line []byte)) (lines int, err error) {
	var ended bool
	scanner := bufio.NewScanner(r)
	scanner.Buffer(make([]byte, 16*maxPiece), 16*maxPiece)
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		piece := data[:min(len(data), maxPiece)]
		end := bytes.IndexByte(piece, '\n')
		switch ended = end >= 0; {
		case ended:
			return end + 1, piece[:end], nil
		case len(piece) == maxPiece:
			if end = bytes.LastIndexByte(piece, '\r'); end >= overlap {
				return end + 1, piece[:end], nil
			}
			return maxPiece - overlap, piece[:unfinished(piece)], nil
		case atEOF && len(data) > 0:
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	for number := 1; scanner.Scan(); {
		lines = number
		for line := range bytes.SplitSeq(scanner.Bytes(), []byte{'\r'}) {
			if len(line) > 0 {
				visit(number, line)
			}
		}
		if ended {
			number++
		}
	}
	return lines, scanner.Err()
}

// unfinished returns where to end a piece so that no error is read in part: before a form in the overlap, which the next piece has whole.
func unfinished(piece []byte) int {
	start := len(piece) - overlap
	if _, at := findForms(piece[start:], nil); at >= 0 {
		return start + at
	}
	return len(piece)
}

// clean undoes what terminals, browsers and editors do to a line.
func clean(line []byte) string {
	if isPlain(line) {
		return string(line)
	}
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Cf, r):
			return -1
		case unicode.IsSpace(r), unicode.IsControl(r):
			return ' '
		case r == '“', r == '”':
			return '"'
		case r == '‘', r == '’':
			return '\''
		}
		return r
	}, ansi.Strip(strings.ToValidUTF8(string(line), " ")))
}

func isPlain(line []byte) bool {
	for _, b := range line {
		if b-' ' > '~'-' ' {
			return false
		}
	}
	return true
}
