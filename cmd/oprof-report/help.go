package main

import "oprof/cmd/internal/cli"

// selectorSummary ends the help of each subcommand that takes every selector.
const selectorSummary = `Selectors narrow a report: PATH, exe:, lib-image:, image-exclude:, comm:, pid:,
tree:, user:, unit:, container:, pod:, function:, event:, session:, file: and more.
'oprof-report --help' explains them, the forms of TIME, and how -o writes.`

var reportHelp = `It reads --session-dir or $OPROF_SESSION_DIR; without either, ./` + cli.RecordDir + ` if that
exists and otherwise ` + cli.SystemDir + `. It first asks a running daemon to write out
its latest samples. Only root and the daemon's owner may ask; others see the
samples up to the last flush. An empty result is a failure, and says what the
session does hold.

Selectors:
  All must hold. A comma separates alternatives, and \, is a comma. Names may be
  shell patterns, in which * also matches /.

  PATH, image:PATH       samples of that program, and samples in that library
  exe:, lib-image:       only the first, or only the second, of those
  image-exclude:PATH     everything that image:PATH would not keep
  comm:NAME              threads with that name
  tgid:N or pid:N        a process; like the next two, it takes 0-3 and all
  tid:N, cpu:N           a thread, a CPU
  tree:PID               a process and all that descend from it
  user:NAME              a user, by name or number
  function:NAME          samples with that function anywhere on the stack
  build:ID               like image:, by build ID or the beginning of it
  unit:NAME              a systemd unit or slice; .service may be left out
  cgroup:PATH            a cgroup and those below it; its last part will do
  container:NAME         a container, by name, by ID or the beginning of it
  pod:NAME               a Kubernetes pod, by name, NAMESPACE/NAME or UID
  event:NAME             events by name, in any case
  event:wait, event:wall time spent waiting, or running and waiting. No report
                         holds waiting without these
  wait:KIND              one kind of waiting: lock, disk, runqueue, throttled,
                         kernel, stopped, io, condition, sleep, child or other
  count:N, unit-mask:N   events by period, or by unit mask
  session:NAME           saved sessions, added up (default: current)
  session-exclude:NAME   all sessions but these, or those of session: but these
  archive:FILE           a file written by 'oprof-report archive'
  file:PATH              a perf.data, a pprof profile or folded stacks in place of
                         the session; its bare path will do, and - is standard input
  label:KEY=VALUE        the samples of a pprof file that have that label
  since:TIME, until:TIME the same as --since and --until

  A PATH is made absolute and its links are resolved. A name without a slash
  matches any file with that base name, and what $PATH finds for it. The kernel
  is [kernel] or vmlinux. A kernel thread's program is its name in brackets, such
  as [kworker].

Times:
  --since is the first instant that counts and --until the first that does not.
  Samples are kept by the second, and a second that the window touches counts
  whole. A report with either says how it read them.

  15m, 1h30m, 2d, '10 minutes ago', now
                         that long before now
  +30s                   as --until, that long after --since
  03:12, 03:12:30, 3pm   the latest such time; as --until after a time of day or
                         a date, the next one after that
  2026-12-25, '2026-12-25 03:12', 'yesterday 23:00'
                         local time, unless an offset or UTC follows; the year
                         comes first. Give the offset in the hour that repeats
                         when daylight saving ends
  2026-12-25T03:12:00+01:00, @1798164720
                         RFC 3339, or Unix seconds

Figures:
  self is a function's own time, and total adds all that it calls. With -c, a
  caller's or callee's figure is the time of the stacks that hold that call, once
  each however deep a recursion goes; it is not a count of calls. Each counted
  event has a line "Measured", for the selected time; selectors do not narrow it.

  A terminal gets a screenful; a pipe, a file and --all get every row. The text
  may change, so scripts should use --json or OProfile's layouts.

  In OProfile's layouts each event has a pair of columns, and the header's count is
  how many events a sample stands for, on average. Percentages are of what -i and
  -e leave, except with -c or -%. COMMON { BEFORE } { AFTER } with -l adds "diff %",
  the relative change of each share: +++ is new and --- is gone.

  Code without a name is FILE+0xADDRESS, the address that objdump and addr2line
  take. If the file can no longer be read, it is FILE@offset=0xOFFSET.

Output files:
  -o replaces a file or link of that name, and only when the report succeeds. The
  new file is readable by you alone, and by the store's group if it has one. With
  sudo, redirect standard output to get a file of your own. /dev/stdout,
  terminals and your own named pipes are written in place.`

// sourceRule says which source files annotate and serve show.
func sourceRule(flag, mebibytes string) string {
	return `A binary can name any path. So a source file is shown only if every user may read
it, or it lies under ` + flag + `, or the binary is still in place and its owner
may read it. For a binary of root's, the file's own mode must let others read it.
The limit is ` + mebibytes + ` MiB.`
}
