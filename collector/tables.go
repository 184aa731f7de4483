package collector

import (
	"cmp"
	"errors"

	"oprof/collector/bpf"
	"oprof/collector/internal/clock"
	"oprof/collector/internal/process"
	"oprof/collector/unwind"
)

const defaultTableBudget = 32 << 20

// code is the content of ELF files with one key, under whatever paths.
type code struct {
	key, buildID string

	table   *unwind.Table
	compile inquiry
	// untabled is set if the last compilation gave no table that can be held.
	untabled bool
	// retry is the time from which a missing table may be compiled.
	retry, used uint64

	ref       bpf.TableRef
	installed bool // in the kernel, as ref
}

// tables keeps the unwind tables within a budget.
type tables struct {
	wanted       bool
	budget, held int
	codes        map[string]*code
	// compiling admits two compilations at once, which bounds their memory.
	compiling chan struct{}
	walking   walking

	kernel    *bpf.Unwinder // nil without one
	walked    bpf.Sample
	published map[*process.Program]bool // true: to be published anew
	mappings  []bpf.Mapping
	changed   bool
}

func newTables(budget int) tables {
	return tables{
		budget: cmp.Or(budget, defaultTableBudget), codes: map[string]*code{},
		compiling: make(chan struct{}, 2), published: map[*process.Program]bool{},
	}
}

func (p *pipeline) unwindWith(way Unwind, kernel *bpf.Unwinder) {
	p.tables.wanted, p.tables.kernel = way == UnwindBPF || way == UnwindCopy, kernel
}

// use marks c as used, and reports whether its table should be compiled.
func (t *tables) use(c *code, now uint64) bool {
	c.used = now
	return t.wanted && c.table == nil && c.compile.asked == 0 && now >= c.retry
}

var errChanged = errors.New("the file changed while it was read")

// adopt returns the code of a file that has just been read, has its table
// compiled if need be, and passes the file on to the image cache.
func (p *pipeline) adopt(read *content) *code {
	t, cache := &p.tables, p.cache
	c := t.codes[read.key]
	if c == nil {
		c = &code{key: read.key, buildID: read.buildID}
		t.codes[read.key] = c
	}
	keep := func() func() {
		if read.file != nil {
			cache.KeepFile(read.key, read.file)
		}
		return nil
	}
	if !t.use(c, p.now) {
		p.workers.submit(keep)
		return c
	}
	compiling := t.compiling
	p.ask(&c.compile, func() func() {
		compiling <- struct{}{}
		began := clock.Now()
		table, err := unwind.Compile(read.File)
		took := clock.Now() - began
		<-compiling
		if !read.unchanged() {
			err = errChanged
		}
		keep()
		return func() {
			// A table that keeps being evicted may take a twentieth of a core.
			c.retry, c.untabled = p.now+20*took, false
			switch {
			case err == errChanged:
			case err != nil:
				c.retry, c.untabled = p.now+unusedFileLife, true
			case table.Size() > t.budget:
				c.retry, c.untabled = p.now+unusedFileLife, true
				p.warnings.add("an unwind table of %d KiB exceeds --unwind-memory, so stacks through that file are cut", table.Size()>>10)
			default:
				for t.held+table.Size() > t.budget {
					p.dropTable(t.leastUsed(func(c *code) bool { return c.table != nil }))
				}
				c.table = table
				t.held += table.Size()
			}
		}
	})
	return c
}

func (t *tables) leastUsed(eligible func(*code) bool) (least *code) {
	for _, c := range t.codes {
		if eligible(c) && (least == nil || c.used < least.used) {
			least = c
		}
	}
	return least
}

func (p *pipeline) dropTable(c *code) {
	if c.table != nil {
		p.uninstall(c)
		p.tables.held -= c.table.Size()
		c.table = nil
	}
}
