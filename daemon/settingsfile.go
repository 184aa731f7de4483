package daemon

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	settingsHeading = "# Written by \"oprof setup\": one flag a line, as name = value.\n"
	maxSettingsFile = 1 << 20
)

// fileText spells the settings for readSettings.
func (s Settings) fileText() string {
	return settingsHeading + strings.Join(s.spell("%s = \"%s\"\n"), "")
}

// savable reports whether readSettings would read back what fileText writes.
func savable(value string) bool {
	read, err := parseValue(`"` + value + `"`)
	return err == nil && read == value
}

var (
	lineEnds    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	commentLine = regexp.MustCompile(`^(#|;|//)`)
)

// readSettings reads lines of the form "name = value".
func readSettings(r io.Reader) (Settings, error) {
	decoded := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxSettingsFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxSettingsFile {
		return nil, fmt.Errorf("it is longer than %d bytes", maxSettingsFile)
	}
	s := Settings{}
	for i, line := range strings.Split(lineEnds.Replace(string(text)), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || commentLine.MatchString(line) {
			continue
		}
		if err := s.setLine(line); err != nil {
			return nil, fmt.Errorf("line %d: %.80q: %w", i+1, line, err)
		}
	}
	return s, nil
}

func (s Settings) setLine(line string) error {
	name, text, ok := strings.Cut(line, "=")
	if !ok {
		return errors.New("it is not of the form name = value")
	}
	value, err := parseValue(strings.TrimSpace(text))
	if err != nil {
		return err
	}
	name = strings.TrimPrefix(strings.TrimSpace(name), "--")
	return s.Set(strings.ReplaceAll(strings.ToLower(name), "_", "-"), value)
}

const space = `[\s\p{Zs}]`

var (
	// In a bare value, a # or // is text unless it begins a word.
	trailingComment = regexp.MustCompile(`(^|` + space + `)(#|//` + space + `)|;(` + space + `|$)|` + space + `;`)
	// afterQuote matches what may follow a closing quote: nothing, a comment, or
	// the comma before another quoted item.
	afterQuote = regexp.MustCompile(`^` + space + `*($|#|;|// |,` + space + `*(["'“‘]))`)
	// closingQuotes includes those that word processors and web pages substitute.
	closingQuotes = map[rune]string{'"': `"`, '\'': `'`, '“': `”`, '‘': `’`}
)

// parseValue reads what follows the equals sign: a bare value, or quoted ones
// with commas between them, and then perhaps a comment. There are no escapes: a
// quote that is followed by more of the value is a part of it.
func parseValue(text string) (string, error) {
	var items []string
	for {
		opening, size := utf8.DecodeRuneInString(text)
		closing, quoted := closingQuotes[opening]
		if !quoted {
			return strings.TrimSpace(trailingComment.Split(text, 2)[0]), nil
		}
		item, next, err := cutQuoted(text[size:], closing)
		if err != nil {
			return "", err
		}
		items = append(items, item)
		if next == "" {
			return strings.Join(items, ","), nil
		}
		text = next
	}
}

// cutQuoted returns the text before the closing quote and, if another quoted
// item follows, the text from its opening quote on.
func cutQuoted(text, closing string) (item, next string, err error) {
	for rest := text; strings.Contains(rest, closing); {
		_, rest, _ = strings.Cut(rest, closing)
		match := afterQuote.FindStringSubmatchIndex(rest)
		if match == nil {
			continue
		}
		if start := match[4]; start >= 0 {
			next = rest[start:]
		}
		return text[:len(text)-len(rest)-len(closing)], next, nil
	}
	return "", "", errors.New("the quote is not closed at the end of the value")
}
