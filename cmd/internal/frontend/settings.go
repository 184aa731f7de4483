// Package frontend holds what oprof's own commands, oprofd and OProfile's command
// lines do alike: they take the daemon's settings as flags, run a recording or a
// count, and describe the daemon.
package frontend

import (
	"github.com/spf13/pflag"

	"oprof/daemon"
)

// ValuesHelp says how the values of settings are written.
const ValuesHelp = `A SIZE is 500MiB, 2G or 1.5GiB, which are binary, or 500MB, which is decimal. A
TIME is 10ms, 1h30m, "90 min", 30d or 2w, and a bare number is seconds. A number
is 20000, 20,000, 20k, 2e4 or 0x4e20. 1,5G, 1.000 and a TIME of 6M are refused as
ambiguous. A flag replaces what "oprof setup" saved under that name; to undo one
saved setting, give its default, such as "--cpus all".`

// AddSettingFlags defines a flag for each setting, which stores its value in settings.
func AddSettingFlags(flags *pflag.FlagSet, settings daemon.Settings) {
	for _, def := range daemon.Definitions() {
		flags.FuncP(def.Name, def.Short, def.Help, func(value string) error { return settings.Set(def.Name, value) })
		flags.Lookup(def.Name).NoOptDefVal = def.Bare
	}
}
