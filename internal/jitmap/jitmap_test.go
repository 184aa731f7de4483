package jitmap

import (
	"bytes"
	"strings"
	"testing"
)

func TestParseLineAsRuntimesWriteIt(t *testing.T) {
	want := Symbol{Start: 0x7f00ab, Size: 0x40, Name: "JS:*hot a.js:1"}
	for _, line := range []string{
		"7f00ab 40 JS:*hot a.js:1\n",
		"0x00000000007f00ab 0x0000000000000040 JS:*hot a.js:1\n",
		"\ufeff 0X7F00AB\t40  JS:*hot a.js:1 \r\n",
	} {
		if got, ok := ParseLine([]byte(line)); !ok || got != want {
			t.Errorf("%q gives %+v, %v", line, got, ok)
		}
	}
	for _, line := range []string{"", "10 20", "10 20 \n", "10 0 empty", "zz 10 f", "10 ffffffffffff huge"} {
		if got, ok := ParseLine([]byte(line)); ok {
			t.Errorf("%q gives %+v", line, got)
		}
	}
}

func TestLookupFollowsTurns(t *testing.T) {
	log, err := Read(strings.NewReader("1000 2000 first\n2000 10 second\n2000 10 unfini"))
	if err != nil {
		t.Fatal(err)
	}
	for offset, want := range map[uint64]string{
		Offset(0x2008, 0):      "first",
		Offset(0x2008, 1):      "second",
		Offset(0x2008, 2):      "",
		Offset(0x2010, 1):      "",
		Offset(0x3000, 0):      "",
		Offset(0x2008, Unsure): "",
	} {
		if got, _ := log.Lookup(offset); got.Name != want {
			t.Errorf("offset %#x is %q, want %q", offset, got.Name, want)
		}
	}
}

func FuzzLine(f *testing.F) {
	f.Add([]byte("0x10 20 name with spaces\r\n"))
	f.Fuzz(func(t *testing.T, line []byte) {
		s, ok := ParseLine(line)
		if !ok {
			return
		}
		log, err := Read(bytes.NewReader(AppendLine(nil, s)))
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := log.Lookup(Offset(s.Start, 0)); got != s {
			t.Fatalf("%+v came back as %+v", s, got)
		}
	})
}
