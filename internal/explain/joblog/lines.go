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
	// A longer line is read in pieces.
	maxPiece = 16 << 10
	// maxMessage is more than the length of any error.
	maxMessage = 1 << 10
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
			end = endOfPiece(piece)
			return end, piece[:end], nil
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

// endOfPiece returns where to cut a long line, so that an error stays whole and with its prefix.
func endOfPiece(piece []byte) int {
	if end := bytes.LastIndexByte(piece, '\r'); end >= maxMessage {
		return end
	}
	end := len(piece)
	if _, at := findForms(piece[end-maxMessage:], nil); at >= 0 {
		end += at - maxMessage
	}
	return end - maxText/2
}

// mayHideMarker looks for colours, as grep puts them inside a message, and for a browser's no-break spaces.
func mayHideMarker(line []byte) bool {
	return bytes.IndexByte(line, ansi.ESC) >= 0 || bytes.Contains(line, []byte("\u00a0"))
}

var escapes = strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", "&lt;", "<", "&gt;", ">", `\"`, `"`)

// clean undoes what terminals, browsers, editors and JSON do to a line.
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
	}, escapes.Replace(ansi.Strip(strings.ToValidUTF8(string(line), " "))))
}

func isPlain(line []byte) bool {
	for _, b := range line {
		if b-' ' > '~'-' ' || b == '\\' || b == '&' {
			return false
		}
	}
	return true
}
