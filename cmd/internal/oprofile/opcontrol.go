package oprofile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/frontend"
	"oprof/daemon"
	"oprof/daemon/control"
	"oprof/internal/printable"
	"oprof/internal/usage"
)

// opcontrol is one call of OProfile's control script.
type opcontrol struct {
	dir      string
	settings daemon.Settings
	saveAs   string
}

type opcontrolAction struct {
	name, short, help string
	takesSettings     bool
	run               func(*opcontrol) error
}

func opcontrolActions() []opcontrolAction {
	return []opcontrolAction{
		{"setup", "", "save the settings; the word is optional", true, (*opcontrol).setup},
		{"init", "", "do nothing: there is no module to load", false, func(*opcontrol) error { return nil }},
		{"start-daemon", "", "launch the daemon, paused", true, (*opcontrol).startDaemon},
		{"start", "s", "start sampling, launching the daemon if need be", true, (*opcontrol).start},
		{"dump", "d", "return once every sample so far is on disk", false, (*opcontrol).dump},
		{"stop", "t", "dump and pause", false, (*opcontrol).stop},
		{"shutdown", "h", "dump and end the daemon", false, (*opcontrol).shutdown},
		{"deinit", "", "the same as --shutdown", false, (*opcontrol).shutdown},
		{"reset", "", "erase the session current", false, (*opcontrol).reset},
		{"save", "", "rename the session current to `NAME`", false, (*opcontrol).save},
		{"status", "", "show the daemon's state and the saved settings", false, (*opcontrol).status},
		{"list-events", "l", "list the events, as ophelp does", false, (*opcontrol).listEvents},
	}
}

// isLongForm recognizes "oprof --start" and its kin.
func isLongForm(args []string) bool {
	for i := 0; i < len(args) && strings.HasPrefix(args[i], "--"); i++ {
		name, _, hasValue := strings.Cut(args[i][2:], "=")
		switch {
		case name != "session-dir":
			return name != "help" && opcontrolCommand("oprof").Flags().Lookup(name) != nil
		case !hasValue:
			i++
		}
	}
	return false
}

// opcontrolCommand returns opcontrol's command line under a name. Only under its
// own does -h shut down and --session-dir stick.
func opcontrolCommand(name string) *cobra.Command {
	o := &opcontrol{settings: daemon.Settings{}}
	linked := name == "opcontrol"
	cmd := &cobra.Command{
		Use:   name + " [--ACTION] [SETTINGS]",
		Short: "Control oprof's daemon with OProfile's command line",
		Long: `Control oprof's daemon as OProfile's opcontrol did: one action a call, and
settings that stay, in settings.conf, until they are changed. --stop and --status
exit 0 without a daemon. Stacks are recorded unless --callgraph=0 is given.

Under the name opcontrol every error exits 1, -h is --shutdown, and --session-dir
stays too, in ~/.config/oprof/opcontrol-session-dir, unless OPROF_SESSION_DIR is set.`,
		Example: strings.ReplaceAll(`  NAME --no-vmlinux --separate=kernel --callgraph=8
  NAME --reset; NAME --start; ./prog; NAME --shutdown
  opreport -l ./prog`, "NAME", name),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, linked) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, action := range opcontrolActions() {
		switch {
		case action.name == "save":
			flags.StringVar(&o.saveAs, action.name, "", action.help)
		case action.short == "h" && !linked:
			flags.Bool(action.name, false, action.help)
		default:
			flags.BoolP(action.name, action.short, false, action.help)
		}
	}
	if linked {
		flags.BoolP("help", "?", false, "show this help")
	}
	o.addSettings(flags)
	return cmd
}

func (o *opcontrol) addSettings(flags *pflag.FlagSet) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	own.SortFlags = false
	frontend.AddSettingFlags(own, o.settings)
	own.Lookup("callgraph").Shorthand, own.Lookup("image").Shorthand = "c", "i"
	flags.AddFlagSet(own)

	flags.FuncP("separate", "p", "accept a `LIST` of none, lib, kernel, thread, cpu or all: all is always recorded",
		o.setSeparate)
	flags.BoolFunc("no-vmlinux", "accepted: kernel names come from the running kernel", func(string) error {
		return o.settings.Set("vmlinux", "none")
	})
	for _, name := range []string{"vmlinux", "kernel-range", "buffer-size", "buffer-watershed", "cpu-buffer-size"} {
		flags.Func(name, "accept a `VALUE`, which is not needed", func(value string) error {
			return o.settings.Set(name, value)
		})
	}
	flags.StringP("verbose", "V", "", "accepted; the daemon's log is oprofd.log in the session directory")
	flags.Lookup("verbose").NoOptDefVal = "all"
	refused := map[string]string{"xen": "Xen", "active-domains": "Xen", "s390hwsampbufsize": "s390's sampling facility"}
	for name, what := range refused {
		flags.Func(name, "", func(string) error { return fmt.Errorf("oprof does not support %s", what) })
		flags.Lookup(name).Hidden, flags.Lookup(name).NoOptDefVal = true, "yes"
	}
}

func (o *opcontrol) setSeparate(list string) error {
	known := []string{"none", "lib", "library", "kernel", "thread", "cpu", "all"}
	for word := range strings.SplitSeq(strings.ToLower(list), ",") {
		if !slices.Contains(known, strings.TrimSpace(word)) {
			return errors.New("choose among none, lib, kernel, thread, cpu and all")
		}
	}
	return o.settings.Set("separate", list)
}

func (o *opcontrol) run(cmd *cobra.Command, linked bool) error {
	if cmd.Flags().NFlag() == 0 {
		return cmd.Help()
	}
	actions := opcontrolActions()
	action := actions[0]
	chosen := slices.DeleteFunc(actions, func(a opcontrolAction) bool { return !cmd.Flags().Changed(a.name) })
	switch {
	case len(chosen) > 1:
		return usage.Errorf("--%s and --%s conflict: give one action a call", chosen[0].name, chosen[1].name)
	case len(chosen) == 1:
		action = chosen[0]
	}
	sticks := linked && action.takesSettings && cmd.Flags().Changed("session-dir")
	switch {
	case len(o.settings) > 0 && !action.takesSettings:
		return usage.Errorf("settings go with --setup, --start or --start-daemon, not with --%s", action.name)
	case action.name == "setup" && len(o.settings) == 0 && !sticks:
		return usage.Errorf("give an action, or the settings to save")
	}

	o.dir = cli.SessionDir(cmd, cli.SystemDir)
	if linked {
		o.dir = cli.SessionDir(cmd, rememberedDir())
	}
	if err := action.run(o); err != nil {
		return err
	}
	if sticks {
		if err := rememberDir(o.dir); err != nil {
			cli.Warnf("cannot remember --session-dir, so give it with each call: %v", err)
		}
	}
	return nil
}

// dirMemory returns the file that holds opcontrol's --session-dir. It is the one
// setting that cannot be kept in the session directory.
func dirMemory() (string, error) {
	config, err := os.UserConfigDir()
	return filepath.Join(config, "oprof", "opcontrol-session-dir"), err
}

func rememberedDir() string {
	if path, err := dirMemory(); err == nil {
		if dir, _ := os.ReadFile(path); len(dir) > 0 {
			return strings.TrimRight(string(dir), "\r\n")
		}
	}
	return cli.SystemDir
}

func rememberDir(dir string) error {
	path, err := dirMemory()
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, []byte(dir+"\n"), 0o600)
}

func (o *opcontrol) setup() error {
	if len(o.settings) == 0 {
		return nil
	}
	if _, err := daemon.Setup(o.dir, o.settings, false); err != nil {
		return err
	}
	frontend.WarnOfRestart(o.dir)
	return nil
}

func (o *opcontrol) startDaemon() error {
	if err := o.setup(); err != nil {
		return err
	}
	reply, err := daemon.StartPaused(o.dir)
	if err == nil && reply.Before == control.Stopped {
		fmt.Println("Daemon started.")
	}
	return err
}

func (o *opcontrol) start() error {
	reply, err := daemon.Start(o.dir, o.settings)
	if err != nil {
		return err
	}
	if reply.Before == control.Stopped {
		fmt.Println("Daemon started.")
	}
	fmt.Println("Profiler running.")
	frontend.SayStarted(reply)
	// Saved last, so that settings which do not work do not stick.
	if len(o.settings) > 0 {
		_, err = daemon.Setup(o.dir, o.settings, false)
	}
	return err
}

func (o *opcontrol) dump() error {
	_, err := control.Call(o.dir, control.Request{Action: control.ActionDump})
	return err
}

func (o *opcontrol) stop() error     { return o.end(control.ActionStop) }
func (o *opcontrol) shutdown() error { return o.end(control.ActionShutdown) }

// end stops or shuts down.
func (o *opcontrol) end(action control.Action) error {
	reply, err := control.Call(o.dir, control.Request{Action: action})
	if errors.Is(err, control.ErrNoDaemon) {
		cli.Sayf("Daemon not running")
		return nil
	}
	if err != nil {
		return err
	}
	if reply.Before == control.Running {
		fmt.Println("Stopping profiling.")
	}
	if action == control.ActionShutdown {
		fmt.Println("Killing daemon.")
	}
	frontend.SaySystemd(&reply.Report)
	return nil
}

func (o *opcontrol) reset() error { return signalled(daemon.Reset(o.dir)) }
func (o *opcontrol) save() error  { return signalled(daemon.Save(o.dir, o.saveAs)) }

func signalled(reply *control.Reply, err error) error {
	if err == nil && reply.Before != control.Stopped {
		fmt.Println("Signalling daemon... done")
	}
	return err
}

func (o *opcontrol) status() error {
	report, err := frontend.Status(o.dir)
	if err != nil {
		return err
	}
	saved, err := daemon.Saved(o.dir)
	if err != nil {
		return err
	}
	line := func(format string, args ...any) { fmt.Println(printable.Text(fmt.Sprintf(format, args...))) }
	// What a daemon really uses counts for more than what is saved.
	value := func(name, otherwise string) string {
		values, ok := report.Settings[name]
		if !ok {
			values = saved[name]
		}
		if len(values) == 0 {
			return otherwise
		}
		return strings.Join(values, ",")
	}
	if report.State == control.Stopped {
		line("Daemon not running")
	} else {
		line("Daemon %s: pid %d", report.State, report.PID)
	}
	line("Session-dir: %s", report.SessionDir)
	specs := saved["event"]
	if report.State != control.Stopped {
		specs = report.Settings["event"]
	}
	if len(specs) == 0 && len(report.Events) > 0 {
		specs = []string{report.Events[0].Name}
	}
	for i, spec := range specs {
		line("Event %d: %s", i, spec)
	}
	line("Separate options: %s", strings.ReplaceAll(value("separate", "none"), ",", " "))
	line("vmlinux file: %s", value("vmlinux", "none"))
	line("Image filter: %s", value("image", "none"))
	line("Call-graph depth: %s", value("callgraph", "512"))
	for _, buffer := range [][2]string{
		{"buffer-size", "Buffer size"}, {"buffer-watershed", "Buffer watershed"}, {"cpu-buffer-size", "CPU buffer size"},
	} {
		if size := value(buffer[0], "0"); size != "0" {
			line("%s: %s", buffer[1], size)
		}
	}
	return nil
}

func (*opcontrol) listEvents() error {
	if code := cli.Run(ophelpCommand(), nil); code != 0 {
		return cli.Exit{Code: code}
	}
	return nil
}
