package gotable

import (
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"oprof/internal/elffile"
)

// The agreement of lines and inlined calls with the runtime's, in each kind of
// program, is tested in package symbolize.

func own(t testing.TB) (*elffile.File, *Table) {
	data, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		t.Fatal(err)
	}
	f, err := elffile.FromBytes(data)
	if err != nil {
		t.Fatal(err)
	}
	table, err := Open(f)
	if table == nil {
		t.Fatal(err)
	}
	return f, table
}

//go:noinline
func roomy(i int) byte {
	var room [4000]byte
	room[i]++
	return room[2*i]
}

func TestFunctions(t *testing.T) {
	_, table := own(t)
	byName := map[string]Func{}
	for i := range table.Len() {
		f := table.Func(i)
		byName[f.Name()] = f
		if found, ok := table.Find(f.End - 1); f.End > f.Entry && (!ok || found.Entry != f.Entry) {
			t.Fatalf("the last byte of %s is in %s", f.Name(), found.Name())
		}
	}
	for _, pc := range []uint64{0, table.Func(table.Len() - 1).End} {
		if f, ok := table.Find(pc); ok {
			t.Errorf("%#x is in %s", pc, f.Name())
		}
	}
	if flags := byName["runtime.goexit"].Flags; flags != TopFrame|Assembly {
		t.Errorf("runtime.goexit has the flags %b", flags)
	}

	f := byName[runtime.FuncForPC(reflect.ValueOf(roomy).Pointer()).Name()]
	end, deepest := f.Entry, int32(0)
	for run := range f.SPDeltas() {
		if run.Start != end || run.End > f.End || run.Start == f.Entry && run.Value != 0 {
			t.Errorf("after %#x comes %+v", end, run)
		}
		end, deepest = run.End, max(deepest, run.Value)
	}
	if deepest < 4000 || deepest > 4200 {
		t.Errorf("a function with 4000 bytes of locals has a frame of %d", deepest)
	}
}

// exercise calls every method on some of a table's functions.
func exercise(t *testing.T, table *Table) {
	for i := 0; i < table.Len(); i += 1 + table.Len()/200 {
		f := table.Func(i)
		end := f.Entry
		for run := range f.SPDeltas() {
			if run.Start != end || run.End > f.End {
				t.Fatalf("%s: after %#x comes %+v", f.Name(), end, run)
			}
			end = run.End
		}
		if f, ok := table.Find(f.Entry + 40); ok && len(f.Frames(f.Entry+40)) > maxInlineDepth+1 {
			t.Fatalf("%s has too many frames", f.Name())
		}
	}
}

func TestRandomDamage(t *testing.T) {
	f, _ := own(t)
	_, data, _ := locate(f)
	whole, random := slices.Clone(data), rand.New(rand.NewPCG(1, 2))
	for range 50 {
		for range len(data) / 50 {
			data[100+random.IntN(len(data)-100)] = byte(random.Uint32())
		}
		if table, _ := Open(f); table != nil {
			exercise(t, table)
		}
		copy(data, whole)
	}
	data[0] = 0xfa
	if _, err := Open(f); err == nil {
		t.Error("the layout of Go 1.16 is not refused")
	}
}

func FuzzTable(f *testing.F) {
	file, real := own(f)
	// A table of one function, all of whose parts begin after the header.
	seed := make([]byte, 8)
	file.ByteOrder.PutUint32(seed, magic120)
	seed[6], seed[7] = 1, byte(wordSize(file))
	parts := uint64(8 + 8*wordSize(file))
	for _, word := range []uint64{1, 1, 0, parts, parts, parts, parts, parts} {
		seed = append(seed, encodeWord(file, word)...)
	}
	seed = append(seed, 0, 0, 0, 0, 12, 0, 0, 0, 100, 0, 0, 0)
	f.Add(append(seed, slices.Repeat([]byte{4, 0, 0, 0}, 20)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if table, err := parse(file, data); err == nil {
			table.module = real.module
			exercise(t, table)
		}
	})
}
