package capfile

import (
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestAnyValueSurvivesAComment(t *testing.T) {
	const alphabet = "a1 =\"\\\n\x00\xff\xc3\xa9`'-"
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		want := annotation{Kind: kindInterface}
		for range random.IntN(4) {
			value := make([]byte, random.IntN(6))
			for i := range value {
				value[i] = alphabet[random.IntN(len(alphabet))]
			}
			want.Fields = append(want.Fields, attribute{"note", string(value)})
		}
		if got, err := parseAnnotation(want.String()); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s came back as %v, %v", want, got, err)
		}
	}
}

func TestParseCommentIsStrict(t *testing.T) {
	for text, plain := range map[string]bool{
		"context matters here": true, "": true,
		"gap rocecap=2": false, "gap rocecap=1 ": false, "gap rocecap=1x": false, "gap rocecap=1 a=": false,
		`gap rocecap=1 a="b`: false, `gap rocecap=1 a="b"c`: false, "gap rocecap=1 a='b'": false,
	} {
		if _, err := parseAnnotation(text); err == nil || errors.Is(err, errFreeText) != plain {
			t.Errorf("%q: error %v", text, err)
		}
	}
}

func TestGapsThatPileUpAreMerged(t *testing.T) {
	w, err := NewWriter(io.Discard, Pcapng, twoPorts())
	noError(t, err)
	for i := range int64(1000) {
		w.AddGap(packet.Gap{From: i, To: i + 1, Frames: packet.Exactly(2), Reason: "busy"})
	}
	want := packet.Gap{From: 15, To: 1000, Frames: packet.Exactly(2 * 985), Reason: "busy"}
	if gaps := w.links[0].gaps; len(gaps) != 16 || gaps[15] != want {
		t.Errorf("gaps are %v", gaps)
	}
}

func TestFormatNames(t *testing.T) {
	for path, want := range map[string]Format{"a.pcap": Pcap, "A.PCAP": Pcap, "a.pcapng": Pcapng, "-": Pcapng, "a.pcap/b": Pcapng} {
		if got, err := ParseFormat(" " + FormatOf(path).String()); got != want || err != nil {
			t.Errorf("%s: %v, %v", path, got, err)
		}
	}
	if _, err := ParseFormat("erf"); err == nil {
		t.Error("erf was accepted")
	}
}
