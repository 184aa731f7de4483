// Oprofd is the profiling daemon, in the foreground.
package main

import (
	"errors"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/frontend"
	"oprof/daemon"
	"oprof/symbolize"
)

func main() {
	symbolize.RunIfChild()
	if os.Args[0] == daemon.ChildName {
		os.Exit(daemon.RunChild())
	}
	os.Exit(cli.Run(rootCommand(), os.Args[1:]))
}

func rootCommand() *cobra.Command {
	opts := daemon.Options{Settings: daemon.Settings{}}
	cmd := &cobra.Command{
		Use:   "oprofd [SETTINGS]",
		Short: "Run the profiling daemon in the foreground",
		Long: `oprofd samples the whole machine into the session "current" until it gets
"oprof shutdown", SIGTERM, SIGINT or SIGHUP, and writes everything before it exits.
It logs to standard error, and speaks sd_notify when systemd asks for that.

"oprof start" launches it in the background. Flags override the settings that
"oprof setup" saved.

` + frontend.ValuesHelp,
		Example: "  sudo oprofd\n  sudo oprofd --group oprof --max-size 4GiB --max-age 90d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			signals := []os.Signal{unix.SIGTERM, unix.SIGINT}
			if !signal.Ignored(unix.SIGHUP) {
				signals = append(signals, unix.SIGHUP)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), signals...)
			defer stop()
			signal.Ignore(unix.SIGPIPE)

			opts.Dir = cli.SessionDir(cmd, cli.SystemDir)
			err := daemon.Run(ctx, opts)
			if opts.Detached && errors.Is(err, daemon.ErrBusy) {
				return cli.Exit{Code: daemon.ExitBusy, Err: err}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	frontend.AddSettingFlags(flags, opts.Settings)
	flags.BoolVar(&opts.Paused, "paused", false, `wait for "oprof start" before sampling`)
	flags.BoolVar(&opts.Detached, "detached", false, `launched by "oprof start"`)
	flags.Lookup("detached").Hidden = true
	return cmd
}
