package bench

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"oprof/test/harness"
	"oprof/test/workloads"
)

// BenchmarkHostContainers starts and stops containers under runc, one after another, each on
// an overlay of a glibc or a musl root file system. The images are removed before the reports.
func BenchmarkHostContainers(b *testing.B) {
	for _, millis := range []string{"40", "400"} {
		b.Run(millis+"ms", func(b *testing.B) { containersRun(b, costScale(200, 30), millis) })
	}
}

func containersRun(b *testing.B, containers int, millis string) {
	const program, function = "/usr/bin/tenant", "tenant_compare"
	var roots []string
	for _, tenant := range []workloads.Program{workloads.Tenant("tenant"), workloads.Tenant("tenant").OnMusl()} {
		roots = append(roots, harness.RootFS(b, map[string]string{program: tenant.Path(b)}))
	}
	h, ids := hostStart(b), map[string]bool{}
	u := h.during(func() {
		for i := range containers {
			c := harness.NewContainer(b, roots[i%len(roots)], program, millis)
			c.Overlay, ids[c.ID] = true, true
			harness.Must(b, c.Command())
		}
	})
	for _, root := range roots {
		historyCheck(b, os.RemoveAll(root))
	}
	h.report(u, "", "target: 64")
	costFigure(b, 1000*u.cpu.Seconds()/float64(containers), "ms/container", "")
	costFigure(b, 1000*u.perfCPU.Seconds()/float64(containers), "perf-ms/container", "")

	var all, named, whole, labelled int64
	for _, s := range h.Pprof("exe:" + program).Sample {
		if mapping := s.Location[0].Mapping; mapping == nil || mapping.File != program {
			continue
		}
		all += s.Value[0]
		if leaf := harness.Leaf(s); leaf == function || leaf == "sort_for" || leaf == "main" {
			named += s.Value[0]
		}
		if slices.Contains(harness.Stack(s), "main") {
			whole += s.Value[0]
		}
		if ids[harness.Label(s, "container")] {
			labelled += s.Value[0]
		}
	}
	costFigure(b, 100*float64(named)/float64(all), "named-%", "of the samples in the containers' program")
	costFigure(b, 100*float64(whole)/float64(all), "under-main-%", "through the C library")
	costFigure(b, 100*float64(labelled)/float64(all), "labelled-%", "with their container's ID")
	containersPerf(h, function)
	h.reportSealing()
}

// containersPerf ends perf, and reports what it wrote and how much of the program it names.
func containersPerf(h *host, function string) {
	perf := "/proc/" + strconv.Itoa(h.perf)
	dir, err := os.Readlink(perf + "/cwd")
	historyCheck(h.b, err)
	exe, err := os.Readlink(perf + "/exe")
	historyCheck(h.b, err)
	historyCheck(h.b, unix.Kill(h.perf, unix.SIGINT))
	historyCheck(h.b, unix.Waitid(unix.P_PID, h.perf, nil, unix.WEXITED|unix.WNOWAIT, nil))
	data, err := os.Stat(dir + "/perf.data")
	historyCheck(h.b, err)
	costFigure(h.b, float64(data.Size())/1e6, "perf-written-MB", "")

	table := h.Must(exe, "report", "-i", dir+"/perf.data", "--stdio", "--no-children", "-g", "none", "-F", "sample,dso,sym")
	var all, named float64
	for _, row := range regexp.MustCompile(`(\d+) +tenant +\[\.\] (\S+)`).FindAllStringSubmatch(table.Stdout, -1) {
		samples, _ := strconv.ParseFloat(row[1], 64)
		all += samples
		if row[2] == function {
			named += samples
		}
	}
	costFigure(h.b, 100*named/all, "perf-named-%", "")
}
