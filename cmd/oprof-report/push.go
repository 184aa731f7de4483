package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"oprof/internal/printable"
	"oprof/internal/usage"
	"oprof/report/push"
)

func pushCommand() *cobra.Command {
	cfg := push.Config{Warn: warn, Log: func(message string) { fmt.Fprintln(os.Stderr, printable.Text(message)) }}
	cmd := &cobra.Command{
		Use:   "push [URL]",
		Short: "Send profiles to an OpenTelemetry backend",
		Long: `Send the stored samples that URL has not had yet, with names, as OTLP profiles.
A cursor on disk records what the backend has taken, so an outage or a restart
leaves no gap.

URL begins with http:// or https:// for OTLP/HTTP, and with grpc:// or grpcs://
for gRPC. It and the flags fall back on the standard OTEL_EXPORTER_OTLP_*
variables. There is no default destination.`,
		Example: `  sudo oprof-report push http://localhost:4318
  sudo oprof-report push grpcs://otel.example.com:4317 --follow --since 1h
  OTEL_EXPORTER_OTLP_HEADERS=api-key=SECRET oprof-report push https://otel.example.com`,
		Args: cobra.MaximumNArgs(1),
	}
	request := addNamingFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&cfg.Follow, "follow", "f", false, "go on sending new samples until stopped")
	flags.DurationVar(&cfg.Interval, "interval", 5*time.Second, "with --follow, look for new samples every `DURATION`")
	flags.StringVar(&cfg.Since, "since", "", "pass over samples from before `TIME`")
	flags.StringVar(&cfg.Cursor, "cursor", "", "record progress in `FILE` (default: one for each URL)")
	flags.DurationVar(&cfg.RetryFor, "retry-for", 30*time.Second, "without --follow, give up after an outage of `DURATION`; 0 is never")
	flags.StringVar(&cfg.Protocol, "protocol", "", "speak `PROTOCOL`: http/protobuf or grpc (default: by the URL)")
	flags.StringArrayVarP(&cfg.Headers, "header", "H", nil, "send the header `NAME=VALUE`; other users can see arguments, so put secrets in OTEL_EXPORTER_OTLP_HEADERS")
	flags.StringVar(&cfg.Compression, "compression", "", "compress with `METHOD`: gzip or none (default none)")
	flags.DurationVar(&cfg.Timeout, "timeout", 0, "allow each request `DURATION` (default 10s)")
	flags.StringVar(&cfg.CACert, "ca-cert", "", "trust the certificates in `FILE`, not the system's")
	flags.StringVar(&cfg.ClientCert, "client-cert", "", "present the certificate in `FILE`")
	flags.StringVar(&cfg.ClientKey, "client-key", "", "take that certificate's key from `FILE`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cfg.Interval < 10*time.Millisecond || cfg.RetryFor < 0 {
			return usage.Errorf("--interval must be at least 10ms, and --retry-for not negative")
		}
		if cfg.Follow && !flags.Changed("retry-for") {
			cfg.RetryFor = 0
		}
		if len(args) > 0 {
			cfg.URL = args[0]
		}
		r := request.request(cmd, nil)
		cfg.Dir, cfg.Names = r.Dir, r.Names
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return push.Run(ctx, cfg)
	}
	return cmd
}
