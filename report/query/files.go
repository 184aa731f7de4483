package query

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/report/importer"
)

// isFileTag reports whether a selector names a file to read in place of the session directory.
func isFileTag(tag string) bool { return tag == "archive" || tag == "file" }

// TagFiles returns selectors in which each bare path to a profile has become
// file:PATH. Any other bare path goes on selecting an image.
func TagFiles(selectors []string) []string {
	if groups, err := splitPair(selectors); err == nil {
		return inBraces(tagFiles(groups[0]), tagFiles(groups[1]))
	}
	return tagFiles(selectors)
}

func tagFiles(selectors []string) []string {
	tagged := slices.Clone(selectors)
	for i, word := range selectors {
		tag, value := splitSelector(word)
		path := unquoted(word)
		// A file's name may hold a colon, as a time of day does.
		bare := tag == "image" && unquoted(value) == path || !slices.Contains(knownTags(), tag)
		if bare && importer.IsProfile(expandHome(path)) {
			tagged[i] = "file:" + path
		}
	}
	return tagged
}

func inBraces(base, changed []string) []string {
	return slices.Concat([]string{"{"}, base, []string{"}", "{"}, changed, []string{"}"})
}

// PairFiles sets two files against each other, if selectors have just two and no braces.
func PairFiles(selectors []string) []string {
	var common, files []string
	for _, word := range tagFiles(selectors) {
		if tag, _ := splitSelector(word); isFileTag(tag) {
			files = append(files, word)
		} else {
			common = append(common, word)
		}
	}
	if len(files) != 2 || (&Request{Selectors: selectors}).IsPair() {
		return selectors
	}
	return append(common, inBraces(files[:1], files[1:])...)
}

func addLabel(list *[]string, pattern string) error {
	if !strings.Contains(pattern, "=") {
		return errors.New("give a label's key and value, as in label:tenant=north")
	}
	return addPattern(list, pattern)
}

func (s *Selection) matchLabels(t *sample.Task) bool {
	labels := importer.LabelsOf(t)
	return hasLabel(s.Labels, labels.Text) || hasLabel(s.Labels, labels.Numbers)
}

func hasLabel[V any](patterns []string, labels map[string][]V) bool {
	for key, values := range labels {
		if slices.ContainsFunc(values, func(v V) bool { return units.MatchAny(patterns, fmt.Sprint(key, "=", v)) }) {
			return true
		}
	}
	return false
}

// Imported reports whether all of a profile comes from pprof or folded files,
// which know nothing of threads or of when a sample was taken.
func (p *Profile) Imported() bool {
	return len(p.Series) > 0 && !slices.ContainsFunc(p.Series, func(s Series) bool { return s.Unwinder != sample.AsImported })
}
