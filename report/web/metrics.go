package web

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/procfs"

	"oprof/daemon/control"
	"oprof/internal/printable"
	"oprof/internal/sample"
)

func (s *server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(health{s.history})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// health asks the daemon and the store at each scrape. docs/fleet.md lists the metrics.
type health struct{ history *history }

// Describe describes nothing, because the metrics come and go with the daemon.
func (health) Describe(chan<- *prometheus.Desc) {}

func (h health) Collect(out chan<- prometheus.Metric) {
	m := meter(out)
	status, err := control.Status(h.history.request.Dir)
	m.flag("up", "Whether the daemon answers.", err == nil)
	m.flag("sampling", "Whether the daemon is taking samples.", err == nil && status.State == control.Running)
	if err == nil {
		m.daemon(status)
		m.process(status.PID)
	}
	source, err := h.history.open()
	if err != nil {
		return
	}
	sessions, err := source.Store.Sessions()
	if err != nil {
		return
	}
	problems := 0
	for _, session := range sessions {
		problems += len(session.Problems)
		m.gauge("session_bytes", "Size of a session on disk.", float64(session.Bytes), "session", session.Name)
	}
	m.gauge("store_unreadable_segments", "Segments that a listing could not read.", float64(problems))
}

type meter chan<- prometheus.Metric

func (m meter) daemon(status *control.Report) {
	n := status.Samples
	m.gauge("info", "The daemon's version and unwinder.", 1, "version", status.Version, "unwinder", status.Unwinder)
	m.counter("samples_taken_total", "Samples taken: stored + filtered + lost + backlog.", float64(n.Taken))
	m.counter("samples_stored_total", "Samples written to disk.", float64(n.Stored))
	m.counter("samples_filtered_total", "Samples left out by --image or --cgroup.", float64(n.Filtered))
	for cause := range sample.Losses {
		m.counter("samples_lost_total", "Samples lost, by cause.",
			float64(status.Losses[cause.String()]), "cause", cause.String())
	}
	m.gauge("samples_backlog", "Samples that wait in memory for the disk.", float64(n.Backlog))
	m.counter("throttles_total", "Times that the kernel stopped an event for firing too fast.", float64(status.Throttled))
	m.counter("records_lost_total", "Side-band records of processes and mappings that were lost.", float64(status.LostRecords))
	m.flag("store_failing", "Whether the last write to the store failed.", status.StoreError != "")
	m.gauge("warnings", "Warnings that oprof status shows.", float64(len(status.Warnings)))
	m.gauge("start_time_seconds", "When the daemon started, in Unix time.", float64(status.Started.Unix()))
	if !status.Flushed.IsZero() {
		m.gauge("last_flush_time_seconds", "When the daemon last flushed, in Unix time.", float64(status.Flushed.Unix()))
	}
}

// process measures the daemon, unless it is in another PID namespace.
func (m meter) process(pid int) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return
	}
	if stat, err := proc.Stat(); err == nil && stat.Comm == "oprofd" {
		m.counter("cpu_seconds_total", "CPU time that the daemon has used.", stat.CPUTime())
		m.gauge("resident_memory_bytes", "The daemon's resident memory.", float64(stat.ResidentMemory()))
	}
}

func (m meter) counter(name, help string, value float64, labels ...string) {
	m.send(prometheus.CounterValue, name, help, value, labels)
}

func (m meter) gauge(name, help string, value float64, labels ...string) {
	m.send(prometheus.GaugeValue, name, help, value, labels)
}

func (m meter) flag(name, help string, set bool) {
	value := 0.0
	if set {
		value = 1
	}
	m.gauge(name, help, value)
}

// send takes labels as a name, a value, a name and so on.
func (m meter) send(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	fixed := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		fixed[labels[i]] = printable.Text(labels[i+1])
	}
	m <- prometheus.MustNewConstMetric(prometheus.NewDesc("oprof_"+name, help, nil, fixed), kind, value)
}
