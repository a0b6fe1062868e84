package text

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestJSONKeepsEveryCharacterAndShowsNoControl(t *testing.T) {
	var all []rune
	for r := range unicode.MaxRune + 1 {
		if utf8.ValidRune(r) && (r < 0x20000 || r&0xfff < 0x80) {
			all = append(all, r)
		}
	}
	encoded, err := MarshalJSON(string(all))
	var back string
	if err != nil || json.Unmarshal(encoded, &back) != nil || back != string(all) {
		t.Fatalf("the text did not come back: %v", err)
	}
	for _, r := range string(encoded) {
		if unicode.In(r, unicode.Cc, unicode.Cf, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			t.Errorf("%U is not escaped", r)
		}
	}
}

func TestJSONIsEscapedHoweverItIsSplit(t *testing.T) {
	const in, want = "{\"é\x7f\":\"\\\\\u009b2J\u202e漢\x9b\U000e0041<\"}\n", `{"é\u007f":"\\\u009b2J\u202e漢\ufffd\udb40\udc41<"}` + "\n"
	for size := 1; size <= len(in); size++ {
		var out strings.Builder
		w := EscapeJSON(&out)
		for at := 0; at < len(in); at += size {
			part := in[at:min(at+size, len(in))]
			if n, err := w.Write([]byte(part)); n != len(part) || err != nil {
				t.Fatal(n, err)
			}
		}
		if out.String() != want {
			t.Errorf("in parts of %d: %q", size, out.String())
		}
	}
}
