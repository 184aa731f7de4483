// Package elastic tests "oprof-report push" against Elastic's real exporter,
// which writes to a mock Elasticsearch.
package elastic

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/open-telemetry/opentelemetry-collector-contrib/exporter/elasticsearchexporter"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/exporter/exportertest"
	"go.opentelemetry.io/collector/exporter/xexporter"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"google.golang.org/protobuf/encoding/protojson"

	"oprof/test/backends"
	"oprof/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// document has the fields that the test reads, of all the indexes.
type document struct {
	HostID    string   `json:"host.id"`
	Thread    string   `json:"process.thread.name"`
	Frequency int      `json:"Stacktrace.sampling_frequency"`
	Functions []string `json:"Stackframe.function.name"`
}

// elasticsearch keeps the documents of bulk requests, by index.
type elasticsearch struct {
	t       *testing.T
	mu      sync.Mutex
	indexes map[string][]document
}

func (es *elasticsearch) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	es.mu.Lock()
	defer es.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	var items []string
	for lines := json.NewDecoder(bytes.NewReader(body)); lines.More(); {
		var action map[string]struct {
			Index string `json:"_index"`
		}
		var d document
		if lines.Decode(&action) != nil || lines.Decode(&d) != nil {
			es.t.Errorf("not a bulk request: %s", body)
			break
		}
		for _, target := range action {
			es.indexes[target.Index] = append(es.indexes[target.Index], d)
		}
		items = append(items, `{"create":{"status":201}}`)
	}
	w.Header().Set("X-Elastic-Product", "Elasticsearch")
	_, _ = io.WriteString(w, `{"items":[`+strings.Join(items, ",")+`]}`)
}

func startExporter(t *testing.T, url string) xexporter.Profiles {
	factory := elasticsearchexporter.NewFactory().(xexporter.Factory)
	config := factory.CreateDefaultConfig()
	settings := map[string]any{"endpoint": url, "compression": "none", "sending_queue": map[string]any{"enabled": false}}
	if err := confmap.NewFromStringMap(settings).Unmarshal(config); err != nil {
		t.Fatal(err)
	}
	exporter, err := factory.CreateProfiles(t.Context(), exportertest.NewNopSettings(factory.Type()), config)
	if err != nil {
		t.Fatal(err)
	}
	if err := exporter.Start(t.Context(), componenttest.NewNopHost()); err != nil {
		t.Fatal(err)
	}
	return exporter
}

// convert goes through JSON, which has field names: this release of the exporter
// predates the protocol's present numbering of a sample's fields. IDs are left
// out, since OTLP's JSON spells them otherwise than protobuf's.
func convert(t *testing.T, request *backends.Request) pprofile.Profiles {
	request.Dictionary.LinkTable = nil
	for _, resource := range request.ResourceProfiles {
		for _, p := range backends.Profiles(resource) {
			p.ProfileId = nil
		}
	}
	text, err := protojson.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	profiles, err := new(pprofile.JSONUnmarshaler).UnmarshalProfiles(text)
	if err != nil {
		t.Fatal(err)
	}
	return profiles
}

func TestExporterIndexesEverySample(t *testing.T) {
	s, r := harness.NewUserSession(t), backends.NewReceiver(t)
	// The limit on depth gives every stack a marker, which is a location with no code.
	s.Oprof("record", "-e", "cpu-clock", "-F", "500", "--callgraph", "2", "--", harness.Phases(t, "phases"), "spike", "300")
	s.Report("push", r.URL)

	es := &elasticsearch{t: t, indexes: map[string][]document{}}
	server := httptest.NewServer(es)
	defer server.Close()
	exporter := startExporter(t, server.URL)
	requests, _ := r.Taken()
	for _, request := range requests {
		if err := exporter.ConsumeProfiles(t.Context(), convert(t, request)); err != nil {
			t.Errorf("the exporter refuses a request: %v", err)
		}
	}
	if err := exporter.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}

	es.mu.Lock()
	defer es.mu.Unlock()
	events := es.indexes["profiling-events-all"]
	if want := harness.Total(s.Pprof()); int64(len(events)) != want || want == 0 {
		t.Errorf("%d of %d samples were indexed", len(events), want)
	}
	for _, event := range events {
		if event.HostID == "" || event.Thread == "" || event.Frequency != 500 {
			t.Fatalf("an event is %+v", event)
		}
	}
	if len(es.indexes["profiling-hosts"]) != 1 {
		t.Errorf("the hosts are %+v", es.indexes["profiling-hosts"])
	}
	for _, function := range []string{"spike_work", "[cut: depth limit]"} {
		named := func(d document) bool { return slices.Contains(d.Functions, function) }
		if !slices.ContainsFunc(es.indexes["profiling-stackframes"], named) {
			t.Errorf("no frame is named %s", function)
		}
	}
}
