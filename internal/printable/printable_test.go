package printable

import "testing"

func TestText(t *testing.T) {
	for in, want := range map[string]string{
		`std::map<a, "b">`: `std::map<a, "b">`,
		"naïve 名前":         "naïve 名前",
		"a\nb\tc":          `a\nb\tc`,
		"\x1b[31mred":      `\x1b[31mred`,
		"bad\xff\xc3":      `bad\xff\xc3`,
		"csi\u009b":        `csi\u009b`,
		"right\u202eleft":  `right\u202eleft`,
	} {
		got := Text(in)
		if got != want || Text(got) != want {
			t.Errorf("Text(%q) = %q, then %q; want %q", in, got, Text(got), want)
		}
	}
}
