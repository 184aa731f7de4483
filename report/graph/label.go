package graph

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"oprof/report/query"
)

// maxLabel is the length past which a label is told from others by a number and
// not by its types.
const maxLabel = 100

// ShortenLabels gives C++ and Rust functions short labels. Overloads and instances
// of a template keep as much as tells them apart.
func ShortenLabels(functions []*Function) {
	sharing := map[string][]string{} // whole names by their short one
	labels := map[string]string{}
	for _, f := range functions {
		if _, known := labels[f.Name]; known || !f.compiled {
			continue
		}
		short := query.ShortName(f.Name)
		labels[f.Name] = short
		sharing[short] = append(sharing[short], f.Name)
	}
	for _, names := range sharing {
		if len(names) > 1 {
			slices.Sort(names)
			maps.Copy(labels, tellApart(names))
		}
	}
	for _, f := range functions {
		f.Label = cmp.Or(labels[f.Name], f.Name)
	}
}

// tellApart labels names that have the same short name.
func tellApart(names []string) map[string]string {
	var best map[string][]string // names by label
	all := query.Parameters | query.TemplateArguments
	for _, keep := range []query.NameParts{query.Parameters, query.TemplateArguments, all} {
		byLabel := map[string][]string{}
		for _, name := range names {
			label := query.Shorten(name, keep)
			if len(label) > maxLabel {
				label = query.ShortName(name)
			}
			byLabel[label] = append(byLabel[label], name)
		}
		if len(byLabel) > len(best) {
			best = byLabel
		}
		if len(best) == len(names) {
			break
		}
	}
	labels := map[string]string{}
	for label, alike := range best {
		labels[alike[0]] = label
		for i, name := range alike[1:] {
			labels[name] = label + " #" + strconv.Itoa(i+2)
		}
	}
	return labels
}
