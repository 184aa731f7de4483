package main

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"oprof/internal/usage"
	"oprof/report/web"
)

func serveCommand() *cobra.Command {
	cfg := web.Config{Warn: warn}
	cmd := &cobra.Command{
		Use:   "serve [SELECTOR...]",
		Short: "Show a timeline and flame graphs in a browser",
		Long: `Serve a page that shows running and waiting over time, and print its address. Drag
over a spike to see its flame graph, or compare two ranges. A live session keeps
updating. The page's menus and filters narrow the selectors given here.

The same server offers /debug/pprof/profile?seconds=N to go tool pprof, Parca and
Alloy, and the daemon's health at /metrics.

Every request needs the token, as ?token=TOKEN or as a bearer token. Whoever has
it can see all that you can read in the session directory, and source files.

` + sourceRule("--source-dir", "16") + "\n\n" + selectorSummary,
		Example: `  sudo oprof-report serve
  oprof-report serve archive:incident.oprof
  sudo oprof-report serve --listen 6161     # then: ssh -L 6161:localhost:6161 HOST
  oprof-report serve --listen 0.0.0.0:6161 --token-file /etc/oprof/token`,
	}
	request := addRequestFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&cfg.Listen, "listen", "127.0.0.1:0", "listen on `[HOST:]PORT`; port 0 is any free one")
	flags.StringVar(&cfg.TokenFile, "token-file", "", "take the token from `FILE` (default: a random one)")
	flags.StringSliceVar(&cfg.Hosts, "allow-host", nil, "also answer to these host `NAMES`")
	flags.StringVar(&cfg.TLSCert, "tls-cert", "", "serve HTTPS with the certificate in `FILE`")
	flags.StringVar(&cfg.TLSKey, "tls-key", "", "take the certificate's key from `FILE`")
	addSourceDirs(cmd, &cfg.SourceDirs)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := strconv.Atoi(cfg.Listen); err == nil {
			cfg.Listen = ":" + cfg.Listen
		}
		_, port, _ := net.SplitHostPort(cfg.Listen)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return usage.Errorf("--listen %q: give a port, such as 6161, or an address, such as 127.0.0.1:6161", cfg.Listen)
		}
		if (cfg.TLSCert == "") != (cfg.TLSKey == "") {
			return usage.Errorf("--tls-cert and --tls-key go together")
		}
		cfg.Request = request.request(cmd, args)
		cfg.Ready = func(url string) {
			if cfg.TokenFile == "" {
				fmt.Fprintln(os.Stderr, "Open this address in a browser. Ctrl-C stops the server.")
			} else {
				fmt.Fprintln(os.Stderr, "Listening. In a browser, add ?token= and the token to this address.")
			}
			fmt.Println(url)
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return web.Serve(ctx, cfg)
	}
	return cmd
}

func addSourceDirs(cmd *cobra.Command, dirs *[]string) {
	cmd.Flags().StringSliceVar(dirs, "source-dir", nil,
		"look for source files in `DIRS`, by ever shorter tails of their paths, and show private ones from there")
}
