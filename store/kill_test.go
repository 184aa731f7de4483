package store

import (
	"bufio"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"oprof/internal/sample"
)

var kills = flag.Int("kills", 30, "how often TestKills kills the writer")

const victimVariable = "OPROF_STORE_VICTIM"

// numberedBatch is a batch whose samples can be told from all others, also once
// they are rolled up: its threads are named by its number.
func numberedBatch(n int) *sample.Batch {
	b := makeBatch(uint64(n), epoch+int64(n)*20, 2, 5)
	for i := range b.Tasks {
		b.Tasks[i].Comm = strconv.Itoa(n)
	}
	return b
}

// runVictim writes, saves, resets and maintains until it is killed. It says on
// its standard output what it is about to do, and what was acknowledged.
func runVictim(dir string) {
	must := func(err error) {
		if err != nil {
			fmt.Println("error", err)
			os.Exit(1)
		}
	}
	first, err := strconv.Atoi(os.Args[1])
	must(err)
	r := rand.New(rand.NewPCG(uint64(first), 2))
	w, err := OpenWriter(dir, Options{})
	must(err)
	go func() {
		for round := 0; ; round++ {
			age := []time.Duration{0, 3 * day, 9 * day}[round%3]
			must(Maintain(dir, Policy{Now: time.Unix(epoch+int64(first)*20, 0).Add(age)}, testNamer, nil))
		}
	}()
	for n := first; ; n++ {
		fmt.Println("append", n)
		must(w.Append(numberedBatch(n)))
		fmt.Println("stored", n)
		switch r.IntN(24) {
		case 0:
			fmt.Println("save", n)
			must(w.Save(fmt.Sprint("saved-", n)))
			fmt.Println("saved", n)
		case 1:
			fmt.Println("reset", n)
			must(w.Reset())
			fmt.Println("erased", n)
		case 2, 3, 4, 5, 6, 7, 8, 9:
			w.CloseSegment()
		}
	}
}

// storedBatches returns the session in which each numbered batch is, and
// requires each to be there whole and once.
func storedBatches(t *testing.T, dir string) map[int]string {
	t.Helper()
	wantHealthy(t, dir)
	s := openStore(t, dir)
	sessions, err := s.Sessions()
	check(t, err)
	found := map[int]string{}
	for _, session := range sessions {
		got, _ := scanAll(t, s, Query{Session: session.Name, Keep: Stacks})
		var want []*sample.Batch
		for _, b := range got {
			for _, task := range b.Tasks {
				n, _ := strconv.Atoi(task.Comm)
				if found[n] == "" {
					found[n], want = session.Name, append(want, numberedBatch(n))
				}
			}
		}
		wantSame(t, profileOf(view{Stacks, 0}, got...), profileOf(view{Stacks, 0}, want...))
	}
	return found
}

// killVictim kills a victim a little after it has said so many lines, and
// returns all that it said.
func killVictim(t *testing.T, dir string, first, after int, delay time.Duration) (lines []string) {
	cmd := exec.Command(os.Args[0], strconv.Itoa(first))
	cmd.Env, cmd.Stderr = append(os.Environ(), victimVariable+"="+dir), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	for scanner := bufio.NewScanner(out); scanner.Scan(); {
		if lines = append(lines, scanner.Text()); len(lines) == after {
			time.AfterFunc(delay, func() { _ = cmd.Process.Kill() }) // Wait reports a victim that died otherwise
		}
	}
	if err := cmd.Wait(); !strings.Contains(fmt.Sprint(err), "killed") {
		t.Fatalf("the victim ended with %v: %q", err, lines)
	}
	return lines
}

func TestKills(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	dir, next := t.TempDir(), 0
	have := map[int]string{}
	interrupted := map[string]int{}
	for range *kills {
		var doing string
		var n int
		rename := func(to string) {
			for n, session := range have {
				if session == Current {
					have[n] = to
				}
				if have[n] == "" {
					delete(have, n)
				}
			}
		}
		for _, line := range killVictim(t, dir, next, 1+r.IntN(30), time.Duration(r.IntN(5000))*time.Microsecond) {
			_, err := fmt.Sscan(line, &doing, &n)
			check(t, err)
			switch doing {
			case "stored":
				have[n] = Current
			case "saved":
				rename(fmt.Sprint("saved-", n))
			case "erased":
				rename("")
			}
		}
		next = n + 1
		interrupted[doing]++
		if _, err := os.Stat(dir + "/" + currentDir + "/" + rewritingName); err == nil {
			interrupted["a rewrite"]++
		}
		// What was under way has happened whole, or not at all.
		found := storedBatches(t, dir)
		switch {
		case doing == "append" && found[n] != "":
			have[n] = Current
		case doing == "save" && found[n] != Current:
			rename(fmt.Sprint("saved-", n))
		case doing == "reset" && found[n] == "":
			rename("")
		}
		if fmt.Sprint(found) != fmt.Sprint(have) {
			t.Fatalf("killed after %q %d:\nstored       %v\nacknowledged %v", doing, n, found, have)
		}
		for n, session := range have {
			if session != Current {
				_ = openStore(t, dir).Delete(session) // several batches share one
				delete(have, n)
			}
		}
	}
	t.Logf("%d batches; the kills interrupted %v", next, interrupted)
}
