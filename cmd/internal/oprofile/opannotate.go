package oprofile

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"oprof/internal/printable"
	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/internal/usage"
	"oprof/report/annotate"
	"oprof/report/graph"
	"oprof/report/query"
	"oprof/report/text"
)

// maxSourceSize is several times the largest amalgamated C source in use.
const maxSourceSize = 64 << 20

// Opannotate prints source and disassembly with opannotate's flags and layout.
type Opannotate struct {
	*text.Options
	// Exact asks for OProfile's heading, whole names and every line, whatever the options say.
	Exact bool
	// OutputDir, unless empty, gets a file for each source file.
	OutputDir string
	Assembly  bool

	source                     bool
	includeFiles, excludeFiles []string
	searchDirs, baseDirs       []string
	objdumpArgs                []string
}

// AddFlags defines the flags that other reports do not have.
func (o *Opannotate) AddFlags(flags *pflag.FlagSet) {
	flags.BoolVarP(&o.source, "source", "s", false, "show source files, busiest first")
	flags.BoolVarP(&o.Assembly, "assembly", "a", false,
		"show the sampled functions' instructions; with -s, the source stands between them")
	flags.StringSliceVarP(&o.searchDirs, "search-dirs", "d", nil,
		"look for source files in these `DIRS` first, by ever shorter tails of their paths, and show private ones too")
	flags.StringSliceVarP(&o.baseDirs, "base-dirs", "b", nil,
		"cut these `DIRS` from the front of source paths before searching")
	flags.StringSliceVar(&o.includeFiles, "include-file", nil, "show only the source files that match these `PATTERNS`")
	flags.StringSliceVar(&o.excludeFiles, "exclude-file", nil, "leave out the source files that match these `PATTERNS`")
	flags.StringSliceVar(&o.objdumpArgs, "objdump-params", nil, "pass `ARGS` on to objdump, such as -Mintel")
	addCommonFlags(flags)
	flags.StringSliceP("merge", "m", nil, "") // programs, threads and CPUs are always added up here
	flags.Lookup("merge").Hidden = true
}

func (o *Opannotate) check() error {
	switch {
	case !o.source && !o.Assembly:
		return errors.New("choose --source, --assembly or both")
	case o.Exact && o.JSON:
		return errors.New("OProfile's layouts have no --json")
	case !o.Assembly && len(o.objdumpArgs) > 0:
		return errors.New("--objdump-params needs --assembly")
	case len(o.baseDirs) > 0 && len(o.searchDirs) == 0:
		return errors.New("--base-dirs needs --search-dirs, to say where the sources are now")
	}
	return nil
}

// Write annotates the samples that r selects.
func (o *Opannotate) Write(w io.Writer, r *query.Request) error {
	if err := o.check(); err != nil {
		return usage.Wrap(err)
	}
	selected, err := r.Open(query.SourceLines)
	if err != nil {
		return err
	}
	defer selected.Close()
	p, err := selected.Profile(0)
	if err != nil {
		return err
	}
	a, err := annotate.New(p, annotate.Options{
		Threshold:    o.Threshold,
		Include:      o.Include,
		Exclude:      o.Exclude,
		IncludeFiles: o.includeFiles,
		ExcludeFiles: o.excludeFiles,
		Mangled:      o.Names == text.MangledNames,
		Short:        o.Names == text.ShortNames && !o.Exact,
		Top:          o.Top,
		Search:       annotate.Search{Dirs: o.searchDirs, BaseDirs: o.baseDirs, DirsFirst: true, MaxSize: maxSourceSize},
		Warn:         r.Warn,
	})
	if err != nil {
		return err
	}
	l := &listing{Annotation: a, options: o, out: bufio.NewWriter(w)}
	how := annotate.Disassembly{Open: selected.OpenImage, Source: o.source, ObjdumpArgs: o.objdumpArgs}
	switch {
	case o.JSON:
		return o.writeJSON(w, a, how)
	case o.Assembly:
		err = a.Disassemble(how, l.writeFunction)
	case o.OutputDir != "":
		err = a.Files(l.saveFile)
	default:
		err = a.Files(l.writeFile)
	}
	return cmp.Or(err, l.out.Flush())
}

func (o *Opannotate) writeJSON(w io.Writer, a *annotate.Annotation, how annotate.Disassembly) (err error) {
	var files []*annotate.File
	var code []*annotate.Listing
	if o.Assembly {
		err = a.Disassemble(how, func(l *annotate.Listing) { code = append(code, l) })
	} else {
		err = a.Files(func(f *annotate.File) error {
			files = append(files, f)
			return nil
		})
	}
	if err != nil {
		return err
	}
	return text.AnnotationJSON(w, a, files, code)
}

// listing is one run of opannotate. Errors of out surface when it is flushed.
type listing struct {
	*annotate.Annotation
	options *Opannotate
	out     *bufio.Writer

	headed  bool          // the heading is out
	image   *sample.Image // of the last function printed
	section string
}

func (l *listing) writeFunction(f *annotate.Listing) {
	l.writeHeadingOnce()
	titles := []string{""}
	if f.Image != l.image {
		l.image = f.Image
		l.section = ""
		titles = append(titles, f.Image.Path+":     file format "+f.Format, "", "")
	}
	if f.Section != l.section {
		l.section = f.Section
		titles = append(titles, "Disassembly of section "+f.Section+":", "")
	}
	for _, title := range titles {
		l.writeLine(annotate.Line{Text: title})
	}
	fmt.Fprintf(l.out, "%016x <%s>:%s\n", f.Address, f.Name, l.totalComment(f.Function))
	l.writeLines(f.Lines)
}

func (l *listing) writeFile(f *annotate.File) error {
	l.writeHeadingOnce()
	l.writeFileTotal(f)
	fmt.Fprint(l.out, "\n\n")
	l.writeSource(f)
	return nil
}

// saveFile writes a file under the output directory. Its figures follow the
// source, so that every line keeps its number.
func (l *listing) saveFile(f *annotate.File) error {
	// The path comes from the sampled binary, and must not climb out.
	name := filepath.Join("/", f.Path)[1:]
	path := filepath.Join(l.options.OutputDir, name)
	if info, err := os.Lstat(path); err == nil && os.SameFile(info, f.Info) {
		return fmt.Errorf("%s is the source file itself: choose another --output-dir", path)
	}
	file, err := safefile.CreateOutputIn(l.options.OutputDir, name)
	if err != nil {
		return err
	}
	defer file.Close()
	saved := &listing{Annotation: l.Annotation, options: l.options, out: bufio.NewWriter(file)}
	saved.writeSource(f)
	saved.writeFileTotal(f)
	saved.writeHeadingOnce()
	if err := saved.out.Flush(); err != nil {
		return err
	}
	return file.Commit()
}

func (l *listing) writeSource(f *annotate.File) {
	l.writeLines(f.Lines)
	if f.Unplaced != nil {
		l.writeLine(annotate.Line{Text: "/* on no line of this file */", Values: f.Unplaced})
	}
}

// writeLines prints lines, or for a terminal those near samples and a count of the others.
func (l *listing) writeLines(lines []annotate.Line) {
	const context = 3
	shown := func(i int) bool {
		near := lines[max(i-context, 0):min(i+context+1, len(lines))]
		return l.options.Exact || l.options.Screen.Rows == 0 || len(lines[i].Begins) > 0 ||
			slices.ContainsFunc(near, func(line annotate.Line) bool { return line.Values != nil })
	}
	for i := 0; i < len(lines); {
		end := i
		for end < len(lines) && !shown(end) {
			end++
		}
		if end-i > context {
			note := fmt.Sprintf("/* %d lines without samples, up to line %d; --all shows them */", end-i, end)
			l.writeLine(annotate.Line{Text: note})
			i = end
		} else {
			l.writeLine(lines[i])
			i++
		}
	}
}

// writeLine prints a line behind a margin of fifteen columns for each event.
func (l *listing) writeLine(line annotate.Line) {
	code := line.Printable()
	for _, f := range line.Begins {
		code += l.totalComment(f)
	}
	fmt.Fprintf(l.out, "%*s :%s\n", 15*len(l.Total)-1, l.margin(line.Values), code)
}

// margin spells a count and a percentage for each event.
func (l *listing) margin(values graph.Values) string {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = fmt.Sprintf("%6d %s", l.Graph.Samples(i, v), percent(v.PercentOf(l.Total[i])))
	}
	return strings.Join(parts, " ")
}

func (l *listing) totalComment(f annotate.Function) string {
	return " /* " + f.Name + " total: " + l.margin(f.Values) + " */"
}

func (l *listing) writeFileTotal(f *annotate.File) {
	l.writeComment(`Total samples for file : "`+f.Path+`"`, "", l.margin(f.Total))
}

func (l *listing) writeHeadingOnce() {
	if l.headed {
		return
	}
	l.headed = true
	if p := l.Graph.Profile; !l.options.Exact {
		l.writeComment(text.Header(p, p.Series...)...)
		return
	}
	meaning := []string{"Output annotated source file with samples", "Output all files"}
	if l.options.Assembly {
		meaning = []string{"Output annotated assembly listing with samples"}
	} else if l.options.Threshold > 0 {
		meaning[1] = fmt.Sprintf("Output files where samples count reach %g%% of the samples", l.options.Threshold)
	}
	command := strings.Join(append([]string{filepath.Base(os.Args[0])}, os.Args[1:]...), " ")
	opening := []string{"Command line: " + printable.Text(command) + " ", "", "Interpretation of command line:"}
	l.writeComment(slices.Concat(opening, meaning, []string{""}, header(l.Graph.Profile))...)
}

func (l *listing) writeComment(lines ...string) {
	fmt.Fprint(l.out, "/* \n")
	for _, line := range lines {
		fmt.Fprintln(l.out, " *", line)
	}
	fmt.Fprint(l.out, " */\n")
}
