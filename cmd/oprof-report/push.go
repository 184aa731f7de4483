package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"oprof/internal/printable"
	"oprof/internal/units"
	"oprof/internal/usage"
	"oprof/report/otlp"
	"oprof/report/push"
	"oprof/report/query"
)

func pushCommand() *cobra.Command {
	cfg := push.Config{
		Interval: 5 * time.Second,
		RetryFor: 30 * time.Second,
		Warn:     warn,
		Log:      func(message string) { fmt.Fprintln(os.Stderr, printable.Text(message)) },
	}
	var backend otlp.Flags
	var since string
	cmd := &cobra.Command{
		Use:   "push [URL] [event:wait]",
		Short: "Send profiles to an OpenTelemetry backend",
		Long: `Send the stored samples that URL has not had yet, with names, as OTLP profiles.
A cursor on disk records what the backend has taken, so an outage or a restart
leaves no gap. Samples that the backend refuses do not hold up later ones: the
cursor remembers them, and --resend sends them again.

URL begins with http:// or https:// for OTLP/HTTP, and with grpc:// or grpcs://
for gRPC. It and the flags fall back on the standard OTEL_EXPORTER_OTLP_*
variables. There is no default destination.

With event:wait, waiting is sent in place of samples, under a cursor of its own.`,
		Example: `  sudo oprof-report push http://localhost:4318
  sudo oprof-report push grpcs://otel.example.com:4317 --follow --since 1h
  OTEL_EXPORTER_OTLP_HEADERS=api-key=SECRET oprof-report push https://otel.example.com`,
		Args: cobra.MaximumNArgs(2),
	}
	request := addNamingFlags(cmd)
	flags := cmd.Flags()
	duration := func(to *time.Duration, name, help string) {
		flags.Func(name, help, func(text string) (err error) {
			*to, err = units.ParseDuration(text)
			return err
		})
	}
	flags.BoolVarP(&cfg.Follow, "follow", "f", false, "go on sending new samples until stopped")
	duration(&cfg.Interval, "interval", "with --follow, look for new samples every `DURATION` (default 5s)")
	flags.StringVar(&since, "since", "", "pass over samples from before `TIME`")
	flags.BoolVar(&cfg.Resend, "resend", false, "first send again the samples that the backend has refused")
	flags.StringVar(&cfg.Cursor, "cursor", "", "record progress in `FILE` (default: one for each URL)")
	duration(&cfg.RetryFor, "retry-for",
		"give up after an outage of `DURATION`; 0 is never (default 30s, or 0 with --follow)")
	flags.StringVar(&backend.Protocol, "protocol", "", "speak `PROTOCOL`: http/protobuf or grpc (default: by the URL)")
	flags.StringArrayVarP(&backend.Headers, "header", "H", nil,
		"send the header `NAME=VALUE`; other users can see arguments, so put secrets in OTEL_EXPORTER_OTLP_HEADERS")
	flags.StringVar(&backend.Compression, "compression", "", "compress with `METHOD`: gzip or none (default none)")
	duration(&backend.Timeout, "timeout", "allow each request `DURATION` (default 10s)")
	flags.StringVar(&backend.CACert, "ca-cert", "", "trust the certificates in `FILE`, not the system's")
	flags.StringVar(&backend.ClientCert, "client-cert", "", "present the certificate in `FILE`")
	flags.StringVar(&backend.ClientKey, "client-key", "", "take that certificate's key from `FILE`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cfg.Interval < 10*time.Millisecond {
			return usage.Errorf("--interval must be at least 10ms")
		}
		if cfg.Follow && !flags.Changed("retry-for") {
			cfg.RetryFor = 0
		}
		for _, arg := range args {
			switch {
			case arg == "event:wait":
				cfg.Waiting = true
			case backend.URL == "":
				backend.URL = arg
			default:
				return usage.Errorf("push takes one URL, and no selector but event:wait")
			}
		}
		var err error
		cfg.Backend, err = otlp.Resolve(backend, os.Getenv)
		if err != nil {
			return usage.Wrap(err)
		}
		cfg.Since, _, err = query.ParseWindow(since, "", time.Now())
		if err != nil {
			return usage.Wrap(err)
		}
		r := request.request(cmd, nil)
		cfg.Dir, cfg.Names = r.Dir, r.Names
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return push.Run(ctx, cfg)
	}
	return cmd
}
