package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/frontend"
	"oprof/daemon"
	"oprof/daemon/control"
	"oprof/internal/printable"
	"oprof/internal/usage"
)

// onDaemon completes a command that acts on the daemon's directory.
func onDaemon(cmd *cobra.Command, run func(dir string, args []string) error) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cli.SessionDir(cmd, cli.SystemDir), args)
		if errors.Is(err, control.ErrNoDaemon) {
			return fmt.Errorf("%w; launch one with 'oprof start', or name its directory with --session-dir", err)
		}
		return err
	}
	return cmd
}

// settingsOf gives cmd a flag for each setting.
func settingsOf(cmd *cobra.Command, settings daemon.Settings) *cobra.Command {
	cmd.Long += "\n\n" + frontend.ValuesHelp
	cmd.Flags().SortFlags = false
	frontend.AddSettingFlags(cmd.Flags(), settings)
	_ = cmd.RegisterFlagCompletionFunc("unwind", // fails only for an unknown flag
		cobra.FixedCompletions([]string{"auto", "bpf", "copy", "fp"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func startCommand() *cobra.Command {
	settings := daemon.Settings{}
	return settingsOf(onDaemon(&cobra.Command{
		Use:   "start [SETTINGS]",
		Short: "Sample the whole machine, launching the daemon if need be",
		Long: `Launch the daemon if there is none, and return once sampling is on. Samples add
to the session "current". A paused daemon resumes with the settings that it has.

Flags override the settings that "oprof setup" saved, until the daemon exits.
Given to a daemon that is already there, they take effect at once, with a short
gap in the samples; if they do not work, it goes on as before. --max-size,
--max-age, --image-cache-size and --group need a restart.`,
		Example: `  sudo oprof start
  sudo oprof start -F 999 --cgroup /system.slice/nginx.service
  sudo oprof start -e cpu-clock -e page-faults:100 --count context-switches`,
	}, func(dir string, _ []string) error {
		reply, err := daemon.Start(dir, settings)
		if err == nil {
			frontend.SayStarted(reply)
		}
		return err
	}), settings)
}

func stopCommand() *cobra.Command {
	return onDaemon(&cobra.Command{
		Use:     "stop",
		Short:   "Write everything and pause; the daemon stays",
		Long:    `Write every sample to disk and pause. The daemon stays, and "oprof start" resumes.`,
		Example: "  sudo oprof start; make; sudo oprof stop",
	}, func(dir string, _ []string) error {
		reply, err := control.Call(dir, control.Request{Action: control.ActionStop})
		if err != nil {
			return err
		}
		if reply.Before == control.Paused {
			cli.Sayf("Already paused.")
		} else {
			cli.Sayf("Paused. Samples: %s.", frontend.DescribeSamples(&reply.Report))
		}
		frontend.SaySystemd(&reply.Report)
		return nil
	})
}

func dumpCommand() *cobra.Command {
	return onDaemon(&cobra.Command{
		Use:   "dump",
		Short: "Return once every sample so far is on disk",
		Long: `Return once every sample taken before the call is on disk with what names it,
where it survives a crash or a power cut. Fail if it cannot be written. Reports
need no dump: they fetch the latest samples by themselves.`,
		Example: "  sudo oprof dump",
	}, func(dir string, _ []string) error {
		_, err := control.Call(dir, control.Request{Action: control.ActionDump})
		return err
	})
}

func saveCommand() *cobra.Command {
	return onDaemon(&cobra.Command{
		Use:   "save NAME",
		Short: "Keep the current session under a name, and begin a new one",
		Long: `Rename the session "current" to NAME; sampling goes on into a fresh one. Saved
sessions are never removed to make room. This works without a daemon too. It
fails if NAME is taken or there is nothing to save.`,
		Example: "  sudo oprof save before-upgrade\n  sudo oprof-report -l session:before-upgrade",
		Args:    cobra.ExactArgs(1),
	}, func(dir string, args []string) error {
		reply, err := daemon.Save(dir, args[0])
		switch {
		case err != nil:
			return err
		case reply.Empty:
			return fmt.Errorf("nothing to save: the session current in %s is empty", dir)
		}
		cli.Sayf("Saved as session:%s.", args[0])
		return nil
	})
}

func resetCommand() *cobra.Command {
	return onDaemon(&cobra.Command{
		Use:   "reset",
		Short: "Erase the current session",
		Long: `Erase the session "current", with the samples that are not on disk yet. Saved
sessions, settings and the daemon's state stay. This works without a daemon too.`,
		Example: "  sudo oprof reset",
	}, func(dir string, _ []string) error {
		_, err := daemon.Reset(dir)
		if err == nil {
			cli.Sayf("The session current in %s is now empty.", dir)
		}
		return err
	})
}

func shutdownCommand() *cobra.Command {
	return onDaemon(&cobra.Command{
		Use:   "shutdown",
		Short: "Write everything and end the daemon",
		Long: `Write every sample, store the names of their functions with them, and return
once the daemon has exited. It is no error if there is none.`,
		Example: "  sudo oprof shutdown",
	}, func(dir string, _ []string) error {
		reply, err := control.Call(dir, control.Request{Action: control.ActionShutdown})
		if errors.Is(err, control.ErrNoDaemon) {
			cli.Sayf("No daemon is running in %s.", dir)
			return nil
		}
		if err != nil {
			return err
		}
		cli.Sayf("The daemon has exited. Samples: %s.", frontend.DescribeSamples(&reply.Report))
		frontend.SaySystemd(&reply.Report)
		frontend.WarnOfStatus(&reply.Report)
		return nil
	})
}

func setupCommand() *cobra.Command {
	settings := daemon.Settings{}
	var replace, show bool
	cmd := settingsOf(onDaemon(&cobra.Command{
		Use:   "setup SETTINGS",
		Short: "Save settings as the session directory's defaults",
		Long: `Save settings in the session directory, beside those saved before. They apply
whenever a daemon is launched or a recording is made there. A daemon that is
already there keeps the ones that it has.

They are in settings.conf, which can also be edited: one "name = value" a line,
with the names of the flags. A # begins a comment; quote a value that holds one.`,
		Example: `  sudo oprof setup --max-size 4GiB --max-age 90d
  sudo oprof setup --show
  sudo oprof setup --clear`,
	}, func(dir string, _ []string) (err error) {
		var saved daemon.Settings
		switch {
		case len(settings) > 0 || replace:
			saved, err = daemon.Setup(dir, settings, replace)
			if err == nil {
				cli.Sayf("Saved in %s: %s", dir, cmp.Or(saved.String(), "none"))
				frontend.WarnOfRestart(dir)
			}
		case show:
			saved, err = daemon.Saved(dir)
		default:
			return usage.Errorf("give the settings to save, --show or --clear")
		}
		if err == nil && show {
			fmt.Println(printable.Text(saved.String()))
		}
		return err
	}), settings)
	cmd.Flags().BoolVar(&replace, "clear", false, "forget the settings saved before")
	cmd.Flags().BoolVar(&show, "show", false, "print the saved settings as flags")
	return cmd
}
