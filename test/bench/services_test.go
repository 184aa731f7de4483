package bench

import (
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// service is a real program under load. Its script runs in an empty folder, as
// an ordinary user, with $port and $seconds set, and stops what it starts.
type service struct {
	name   string
	tools  []string // the first is the program whose samples count
	script string
}

const postgresBin = "/usr/lib/postgresql/15/bin/"

var services = []service{
	{"nginx-tls", []string{"nginx", "wrk", "openssl"}, `
		openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out certificate 2>/dev/null
		seq 40000 >page
		cat >conf <<-END
			daemon off; pid pid; events {}
			http {
				client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
				access_log log; keepalive_requests 20;
				server { listen 127.0.0.1:$port ssl; ssl_certificate certificate; ssl_certificate_key key; root .; }
			}
		END
		nginx -p "$PWD" -c conf -e stderr & trap "kill $!; wait" EXIT
		await test -s pid
		wrk -t1 -c8 -d"$seconds" "https://127.0.0.1:$port/page"`},
	{"postgresql", []string{postgresBin + "postgres"}, `
		PATH=` + postgresBin + `:$PATH
		export PGHOST=127.0.0.1 PGPORT=$port PGUSER=bench PGDATABASE=postgres
		initdb -N -A trust -U bench data
		postgres -D data -k "$PWD" -h 127.0.0.1 -F & trap "kill -INT $!; wait" EXIT
		await pg_isready
		pgbench -iq
		pgbench -c 4 -T "$seconds"`},
	{"redis", []string{"redis-server", "redis-benchmark", "redis-cli"}, `
		redis-server --bind 127.0.0.1 --port "$port" --save '' & trap "kill $!; wait" EXIT
		await redis-cli -p "$port" ping
		redis-benchmark -p "$port" -q -P 8 -r 50000 -n $((seconds * 15000)) \
			-t set,get,incr,lpush,sadd,hset,zadd,lrange_100`},
	{"ffmpeg", []string{"ffmpeg"}, `
		ffmpeg -v error -f lavfi -i "testsrc2=size=960x540:duration=$seconds" -f lavfi -i "sine=duration=$seconds" \
			-c:v libx264 -c:a aac first.mp4
		ffmpeg -v error -i first.mp4 -vf scale=640:360 -c:v mpeg4 -c:a libopus second.mkv`},
	{"musl", nil, `"$program" $((seconds * 1000))`},
}

const serviceShell = `set -e
await() { for _ in $(seq 300); do "$@" && return; sleep 0.1; done; return 1; }
`

// BenchmarkWholeStacksOfServices watches each service with oprof and with perf's
// DWARF mode at once, from the start of its processes to their end.
func BenchmarkWholeStacksOfServices(b *testing.B) {
	testenv.NeedRoot(b)
	for _, v := range services {
		b.Run(v.name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			v.measure(b)
		})
	}
}

func (v service) program(b *testing.B) string {
	if v.tools == nil {
		source := testenv.Source("test", "workloads", "stacks", "norules.c")
		return testenv.Compile(b, "musl-gcc", "musl", "-O2", "-pthread", source)
	}
	for _, tool := range v.tools {
		testenv.NeedTool(b, tool)
	}
	path, err := filepath.EvalSymlinks(testenv.NeedTool(b, v.tools[0]))
	if err != nil {
		b.Fatal(err)
	}
	return path
}

func freePort(b *testing.B) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func (v service) measure(b *testing.B) {
	const frequency = "499"
	perf, program, work := testenv.NeedTool(b, "perf"), v.program(b), testenv.PublicDir(b)
	if err := os.Chown(work, harness.Nobody, harness.Nobody); err != nil {
		b.Fatal(err)
	}
	s := harness.NewSession(b)
	s.Start("-e", "cpu-clock", "-F", frequency, "--image", program)
	data, nobody := filepath.Join(s.Work, "perf.data"), strconv.Itoa(harness.Nobody)
	cmd := exec.Command(perf, "record", "-N", "-q", "-e", "cpu-clock", "-F", frequency, "--call-graph", "dwarf",
		"-m", "16M", "-o", data, "--",
		testenv.NeedTool(b, "setpriv"), "--reuid", nobody, "--regid", nobody, "--clear-groups",
		"bash", "-c", serviceShell+v.script)
	cmd.Dir = work
	cmd.Env = append(os.Environ(), "program="+program,
		fmt.Sprint("port=", freePort(b)), fmt.Sprint("seconds=", costScale(4, 1)))
	harness.Must(b, cmd)

	script := s.Must(perf, "script", "-i", data, "--no-inline", "--max-stack", "512", "-F", "pid,ip,sym")
	byPerf := perfWholeness(script.Stdout)
	profile := s.Pprof("tgid:" + strings.Join(slices.Collect(maps.Keys(byPerf)), ","))
	var ours, theirs wholeness
	cuts, pids := map[string]int64{}, map[string]bool{}
	for _, sample := range profile.Sample {
		if harness.Label(sample, "exe") != program || !slices.ContainsFunc(sample.Location, isUserCode) {
			continue
		}
		pids[harness.Label(sample, "pid")] = true
		ours.all += sample.Value[0]
		if stack := harness.Stack(sample); strings.HasPrefix(stack[len(stack)-1], "[cut: ") {
			cuts[strings.Join(stack[max(len(stack)-2, 0):], " ")] += sample.Value[0]
		} else {
			ours.whole += sample.Value[0]
		}
	}
	for pid := range pids {
		theirs.all += byPerf[pid].all
		theirs.whole += byPerf[pid].whole
	}
	costFigure(b, ours.percent(), "oprof-whole-%", fmt.Sprintf("of %d; target: at least 99, and perf's", ours.all))
	costFigure(b, theirs.percent(), "perf-whole-%", fmt.Sprintf("of %d", theirs.all))
	worst := slices.SortedFunc(maps.Keys(cuts), func(x, y string) int { return int(cuts[y] - cuts[x]) })
	for _, end := range worst[:min(len(worst), 5)] {
		fmt.Printf("      %d end in %s\n", cuts[end], end)
	}
}

func isUserCode(l *profile.Location) bool { return l.Mapping != nil && filepath.IsAbs(l.Mapping.File) }

// wholeness counts samples that have a user stack.
type wholeness struct{ whole, all int64 }

func (w wholeness) percent() float64 { return 100 * float64(w.whole) / float64(w.all) }

// perfRoot matches a frame that begins a thread or is close to one that does.
// perf often stops a frame or two short, which is not held against it.
var perfRoot = regexp.MustCompile(`^[0-9a-f]+ (_start|_dl_start\w*|__libc_start_\w+|main|\w*clone3?|start_thread)(@.*)?$`)

// perfWholeness counts the output of "perf script" by process. perf marks no
// cuts, so a stack is whole if it has a root.
func perfWholeness(script string) map[string]wholeness {
	byPID := map[string]wholeness{}
	for sample := range strings.SplitSeq(strings.TrimSpace(script), "\n\n") {
		lines := strings.Split(sample, "\n")
		for i := range lines {
			lines[i] = strings.TrimSpace(lines[i])
		}
		pid, frames := lines[0], lines[1:]
		w := byPID[pid]
		if slices.ContainsFunc(frames, func(frame string) bool { return !strings.HasPrefix(frame, "ffff") }) {
			w.all++
		}
		if slices.ContainsFunc(frames, perfRoot.MatchString) {
			w.whole++
		}
		byPID[pid] = w
	}
	return byPID
}
