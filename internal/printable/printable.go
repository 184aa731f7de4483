// Package printable makes the bytes of symbols, paths and thread names safe to
// show. Any user of the machine chooses them, and root reads them.
package printable

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text returns s as one line of valid UTF-8, with control characters,
// direction overrides and invalid bytes spelled as Go escapes. Applying it
// twice changes nothing more.
func Text(s string) string {
	if plainASCII(s) || utf8.ValidString(s) && !strings.ContainsFunc(s, hidden) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if hidden(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.Quote(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// plainASCII is the quick answer for nearly all symbols.
func plainASCII(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

func hidden(r rune) bool { return !strconv.IsPrint(r) }
