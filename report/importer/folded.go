package importer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"oprof/internal/sample"
)

const (
	maxFoldedBytes = 4 << 30
	maxFoldedLine  = 4 << 20

	// foldedPath is the program and the image of all folded stacks, so that two files can be compared.
	foldedPath = "[folded]"
)

// foldedLines returns the lines of a text, in whichever encoding its byte order mark says.
func foldedLines(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxFoldedLine)
	lines.Split(scanLines)
	return lines
}

// scanLines is [bufio.ScanLines], but a carriage return ends a line by itself too.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	first, _, _ := bytes.Cut(data, []byte("\n"))
	if end := bytes.IndexByte(first, '\r'); end >= 0 && end+1 < len(first) {
		return end + 1, data[:end], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// splitFolded splits a line at its last blank. Both parts are empty for a blank line or a comment.
func splitFolded(line []byte) (stack, count []byte) {
	line = bytes.TrimSpace(line)
	if bytes.HasPrefix(line, []byte("#")) && !bytes.Contains(line, []byte(";")) {
		return nil, nil
	}
	at := bytes.LastIndexAny(line, " \t") + 1
	return bytes.TrimSpace(line[:at]), line[at:]
}

var number = regexp.MustCompile(`^-?\d[\d.,]*$`)

// looksFolded reports whether a text begins with lines of which most end in a number.
func looksFolded(head []byte) bool {
	const enough = 100
	good, bad := 0, 0
	for lines := foldedLines(bytes.NewReader(head)); good+bad < enough && lines.Scan(); {
		stack, count := splitFolded(lines.Bytes())
		switch {
		case bytes.ContainsFunc(stack, func(r rune) bool { return r < '\t' }):
			return false
		case len(stack) > 0 && number.Match(count):
			good++
		case len(count) > 0:
			bad++
		}
	}
	return good > 0 && good >= bad
}

// folder adds up folded stacks.
type folder struct {
	batch  *sample.Builder
	frames map[string]sample.Frame
	sum    sample.Sum
}

func newFolder() *folder {
	f := &folder{batch: sample.NewBuilder(sample.Host{}), frames: map[string]sample.Frame{}}
	f.batch.Event(sample.Event{Name: "samples", Unit: "count", Period: 1, Unwinder: sample.AsImported})
	task := noThread
	task.Exe = foldedPath
	f.batch.Task(task)
	return f
}

func (f *folder) add(stack []byte, samples uint64) {
	id := sample.NoStack
	for function := range bytes.SplitSeq(stack, []byte(";")) {
		if len(function) == 0 {
			continue
		}
		frame, known := f.frames[string(function)]
		if !known {
			line := sample.Line{Function: string(function)}
			frame = namedFrame(f.batch, sample.Image{Path: foldedPath}, sample.Name{Lines: []sample.Line{line}})
			f.frames[line.Function] = frame
		}
		id = f.batch.Push(id, frame)
	}
	f.sum.Add(&sample.Count{Samples: samples, Weight: samples, Stack: id, CPU: sample.Dropped})
}

// finish returns the batch, as the one second in which its file was written.
func (f *folder) finish(written time.Time) *sample.Batch {
	slice := sample.Slice{Start: written.Unix(), Width: 1, Counts: f.sum.Counts}
	for _, c := range slice.Counts {
		slice.Ledger(c.Event).Taken += c.Samples
	}
	f.batch.Slices = []sample.Slice{slice}
	return &f.batch.Batch
}

// readFolded reads lines of functions, from the outermost in and joined by
// semicolons, and then a count.
func readFolded(r io.Reader, written time.Time, emit emitFunc) error {
	f, lines := newFolder(), foldedLines(r)
	var total uint64
	var stacks, withTwoCounts int
	n := 1
	for ; lines.Scan(); n++ {
		stack, count := splitFolded(lines.Bytes())
		if len(count) == 0 {
			continue
		}
		samples, err := strconv.ParseUint(string(count), 10, 63)
		switch {
		case lines.Err() != nil: // which has cut this line short
			return lines.Err()
		case err != nil || len(stack) == 0:
			return fmt.Errorf("line %d is not a stack and a whole number, such as \"main;parse 42\": it ends in %.40q", n, count)
		case total+samples > math.MaxInt64:
			return fmt.Errorf("the counts up to line %d add up to more than 63 bits hold", n)
		}
		stacks++
		if rest, before := splitFolded(stack); len(rest) > 0 && len(before) > 0 && before[0] <= '9' && number.Match(before) {
			withTwoCounts++
		}
		if samples == 0 {
			continue
		}
		if len(f.batch.Stacks) > maxNodes {
			if err := emit(f.finish(written)); err != nil {
				return err
			}
			f = newFolder()
		}
		total += samples
		f.add(stack, samples)
	}
	switch {
	case errors.Is(lines.Err(), bufio.ErrTooLong):
		return fmt.Errorf("line %d is longer than %d MiB", n, maxFoldedLine>>20)
	case lines.Err() != nil:
		return lines.Err()
	case stacks > 1 && withTwoCounts == stacks:
		return errors.New("each line has two counts, as in a differential flame graph; " +
			"give the two original files to 'oprof-report diff'")
	case total == 0:
		return errNoSamples
	}
	return emit(f.finish(written))
}
