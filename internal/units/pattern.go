package units

import (
	"path"
	"slices"
	"strings"

	"oprof/internal/printable"
)

// Match reports whether s is pattern, or matches it as a shell pattern in which
// * and ? also stand for slashes. A malformed pattern is only a name. A pattern
// with a backslash may describe s as reports print it.
func Match(pattern, s string) bool {
	return match(pattern, s) || strings.Contains(pattern, `\`) && match(pattern, printable.Text(s))
}

func match(pattern, s string) bool {
	if pattern == s || !IsPattern(pattern) {
		return pattern == s
	}
	matched, _ := path.Match(hideSlashes(pattern), hideSlashes(s))
	return matched
}

// hideSlashes takes from path.Match the one character that its wildcards stop at.
func hideSlashes(s string) string { return strings.ReplaceAll(s, "/", "\x00") }

// MatchAny reports whether any of the patterns matches s.
func MatchAny(patterns []string, s string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match(pattern, s) })
}

// IsPattern reports whether text can match more than itself. Text wholly in
// brackets, such as [kernel], is a name and not a set of letters.
func IsPattern(text string) bool {
	bracketed := strings.LastIndexByte(text, '[') == 0 && strings.HasSuffix(text, "]")
	return !bracketed && strings.ContainsAny(text, "*?[")
}

// CheckPattern returns an error if pattern is malformed, for callers to whom it
// cannot be a name.
func CheckPattern(pattern string) error {
	_, err := path.Match(pattern, "")
	return err
}

var wildcardEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// QuotePattern returns the printable pattern that matches name, whatever
// characters it holds.
func QuotePattern(name string) string {
	name = printable.Text(name)
	if IsPattern(name) {
		return wildcardEscaper.Replace(name)
	}
	return name
}
