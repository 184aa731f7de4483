package otel

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"go.opentelemetry.io/collector/pdata/pprofile"

	"oprof/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// collector is a real OpenTelemetry Collector on loopback that writes what it
// receives to a file.
type collector struct {
	t          *testing.T
	dir        string
	grpc, http string
	process    *harness.Process
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func newCollector(t *testing.T) *collector {
	c := &collector{t: t, dir: t.TempDir(), grpc: freeAddress(t), http: freeAddress(t)}
	harness.Must(t, exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(c.dir, "testcol"), "./testcol"))
	config := fmt.Sprintf(`
receivers:
  otlp: {protocols: {grpc: {endpoint: %q}, http: {endpoint: %q}}}
exporters:
  file: {path: out.json, append: true, flush_interval: 100ms}
service:
  telemetry: {metrics: {level: none}}
  pipelines: {profiles: {receivers: [otlp], exporters: [file]}}
`, c.grpc, c.http)
	if err := os.WriteFile(filepath.Join(c.dir, "config.yaml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return c
}

func (c *collector) start() {
	cmd := exec.Command("./testcol", "--config", "config.yaml", "--feature-gates=service.profilesSupport")
	cmd.Dir = c.dir
	c.process = harness.Start(c.t, cmd)
	harness.Eventually(c.t, "the collector listens", func() bool {
		conn, err := net.Dial("tcp", c.http)
		return err == nil && conn.Close() == nil
	})
}

// stop lets the collector write out all that it has acknowledged.
func (c *collector) stop() {
	if err := c.process.Signal(syscall.SIGTERM); err != nil {
		c.t.Fatal(err)
	}
	if r := c.process.Result(); r.Code != 0 {
		c.t.Fatalf("the collector: %+v", r)
	}
}

// observation is one value of one sample, as the collector's own types read it.
type observation struct {
	run, host, program, leaf string
	pid, samples             int64
	time                     uint64
}

// requests returns what has arrived. The collector does not check indexes into
// the dictionary; a bad one panics here.
func (c *collector) requests() (requests [][]observation) {
	text, _ := os.ReadFile(filepath.Join(c.dir, "out.json"))
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		profiles, err := new(pprofile.JSONUnmarshaler).UnmarshalProfiles(line)
		if err != nil {
			c.t.Fatal(err)
		}
		requests = append(requests, observations(profiles))
	}
	return requests
}

func observations(profiles pprofile.Profiles) (all []observation) {
	d := profiles.Dictionary()
	for _, resource := range profiles.ResourceProfiles().All() {
		attributes := resource.Resource().Attributes().AsRaw()
		var o observation
		o.run, _ = attributes["test.run"].(string)
		o.host, _ = attributes["host.name"].(string)
		o.program, _ = attributes["process.executable.path"].(string)
		o.pid, _ = attributes["process.pid"].(int64)
		for _, p := range resource.ScopeProfiles().At(0).Profiles().All() {
			for _, s := range p.Samples().All() {
				o.leaf = ""
				for _, location := range d.StackTable().At(int(s.StackIndex())).LocationIndices().All() {
					function := d.FunctionTable().At(int(d.LocationTable().At(int(location)).Lines().At(0).FunctionIndex()))
					if name := d.StringTable().At(int(function.NameStrindex())); o.leaf == "" {
						o.leaf = name
					}
				}
				for i, value := range s.Values().All() {
					o.samples, o.time = value, s.TimestampsUnixNano().At(i)
					all = append(all, o)
				}
			}
		}
	}
	return all
}
