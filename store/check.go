package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/store/internal/part"
	"oprof/store/sessiondir"
)

// Check reads and verifies everything in every session. With repair, it
// replaces each damaged segment by what can be read of it, and moves the file
// to the folder "damaged". Segments in a newer format are never touched.
func (s *Store) Check(repair bool) (result CheckResult, err error) {
	if repair && s.archive != nil {
		return result, errors.New("an archive cannot be repaired; reports use what can be read of it")
	}
	names, err := s.sessionNames()
	if err != nil {
		return result, err
	}
	for _, name := range names {
		snap, err := s.snapshot(name)
		if errors.Is(err, ErrNoSession) {
			continue
		} else if err != nil {
			return result, err
		}
		result.Sessions++
		for _, seg := range snap {
			seg.load()
			result.Segments++
			result.Samples += verify(seg)
			if s.archive != nil {
				seg.damaged(s.archive.verifyImages())
			}
		}
		s.release(snap)
		problems := snap.problems()
		if repair && len(problems) > 0 {
			var repairs []Repair
			repairs, problems, err = s.repair(name, problems)
			result.Repairs = append(result.Repairs, repairs...)
		}
		result.Problems = append(result.Problems, problems...)
		if err != nil {
			return result, explainReadOnly(err)
		}
	}
	return result, nil
}

// verify decodes all of a segment, and returns the samples that can be read.
func verify(seg *segmentFile) (samples uint64) {
	for _, ref := range seg.parts {
		p, err := openPart(ref, &everything)
		if seg.damaged(err) || seg.damaged(p.load(Stacks|Threads|CPUs)) {
			continue
		}
		seg.damaged(p.Names(func(sample.StackID) bool { return false }, nil))
		var read, waiting uint64
		for _, b := range p.blocks {
			p.read(b, func(s *part.Slice, counts []sample.Count) {
				read += sumSamples(counts)
				for _, c := range counts {
					if p.Tasks[c.Task].Waits() {
						waiting += c.Samples
					}
				}
				if sumSamples(counts) != sumSamples(s.Counts) {
					seg.damaged(errors.New("a slice's counts differ from its summary"))
				}
			})
		}
		totals, err := p.Totals(nil)
		if !seg.damaged(err) && (read-waiting != p.Samples || read != sumSamples(totals)) {
			seg.damaged(errors.New("the counts differ from their totals"))
		}
		samples += read - waiting
		if p.SummaryWidth != 0 {
			seg.damaged(verifySummaries(p, sumSamples(totals), waiting))
		}
	}
	return samples
}

var errSummaryDiffers = errors.New("a summary differs from the totals")

// verifySummaries decodes a part's summaries, which must hold all its samples, or all of waiting.
func verifySummaries(p *partScan, samples, waiting uint64) error {
	err := verifySummary(p, part.Functions, samples)
	if err == nil && p.HasWaits {
		err = verifySummary(p, part.Waits, waiting)
	}
	if err != nil || !p.HasThreadSums() {
		return err
	}
	sums, err := p.ThreadSums()
	if err == nil && (len(sums) != len(p.periods(part.Functions)) || sumSamples(slices.Concat(sums...)) != samples) {
		err = errSummaryDiffers
	}
	return err
}

func verifySummary(p *partScan, which part.Summary, samples uint64) error {
	summary, _, err := p.Summary(which)
	if err != nil {
		return err
	}
	blocks, err := summaryBlocks(summary, len(p.periods(which)))
	if err != nil {
		return err
	}
	totals, err := summary.Totals(nil)
	err = cmp.Or(err, summary.Names(func(sample.StackID) bool { return false }, nil))
	var read uint64
	for _, b := range blocks {
		err = cmp.Or(err, summary.Counts(b, nil, func(_ *part.Slice, counts []sample.Count) { read += sumSamples(counts) }))
	}
	if err == nil && (read != samples || sumSamples(totals) != samples) {
		err = errSummaryDiffers
	}
	return err
}

func sumSamples(counts []sample.Count) (n uint64) {
	for i := range counts {
		n += counts[i].Samples
	}
	return n
}

// repair fixes what it can of a session's problems, and returns the rest.
func (s *Store) repair(session string, problems []Problem) (repairs []Repair, left []Problem, err error) {
	dir, err := sessiondir.Open(s.dir)
	if err != nil {
		return nil, problems, err
	}
	defer dir.Close()
	lock, err := dir.Lock(sessiondir.MaintainLock, unix.LOCK_EX)
	if err != nil {
		return nil, problems, err
	}
	defer lock.Unlock()
	editor, err := editSession(dir.Root, session, orSilent(nil))
	if err != nil {
		return nil, problems, err
	}
	defer editor.close()
	editor.removeLeftovers()
	for i, p := range problems {
		same := func(seg *segmentFile) bool { return seg.name() == filepath.Base(p.Path) }
		at := slices.IndexFunc(editor.segments, same)
		switch {
		case slices.ContainsFunc(editor.open, same):
			p.Err = fmt.Errorf("%w; it is still being written, so run 'oprof shutdown' and repair it then", p.Err)
			left = append(left, p)
		case at < 0: // retention has removed it
		case editor.segments[at].untouchable():
			left = append(left, p)
		default:
			r := Repair{Problem: p}
			r.Kept, r.SetAside, err = editor.salvage(editor.segments[at])
			if err != nil {
				return repairs, append(left, problems[i:]...), fmt.Errorf("repairing %s: %w", p.Path, err)
			}
			repairs = append(repairs, r)
		}
	}
	return repairs, left, nil
}

// salvage replaces a damaged segment by what can be read of it.
func (s *sessionEditor) salvage(seg *segmentFile) (kept uint64, aside string, err error) {
	if err := (sessiondir.Access{}).Mkdir(s.root, sessiondir.Damaged); err != nil {
		return 0, "", err
	}
	from := path.Join(sessionsDir, s.name, seg.name())
	for n := 0; ; n++ {
		aside = path.Join(sessiondir.Damaged, fmt.Sprintf("%s.%s.%d", s.name, seg.name(), n))
		if _, err := s.root.Lstat(aside); errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return 0, "", err
		}
	}
	shown := filepath.Join(s.root.Name(), aside)
	if len(seg.parts) == 0 {
		return 0, shown, s.root.Rename(from, aside)
	}
	defer s.session.Remove(rewritingName) //nolint:errcheck // gone already, if all went well
	sources := []*segmentFile{seg}
	kept = verify(seg)
	parts, err := s.write(rewritingName, sources, &rewriter{sel: everything, salvage: true, unnamed: true})
	if err == nil {
		// A second name first, so that the bytes are never without one.
		err = s.root.Link(from, aside)
	}
	if err == nil {
		err = s.replace(rewritingName, sources, parts)
	}
	return kept, shown, err
}
