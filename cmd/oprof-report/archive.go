package main

import (
	"io"

	"github.com/spf13/cobra"

	"oprof/internal/usage"
	"oprof/report"
)

func archiveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "archive -o FILE [SELECTOR...]",
		Short: "Write one portable file that reports on any machine",
		Long: `Write a session, or a window of it, to one file with its names. Every report
reads it back through the selector archive:FILE, on any machine and architecture.

The selectors session:, exe:, comm:, cgroup:, container:, tgid:, tid: and cpu:
narrow what goes in. 'oprof-report --help' explains them.`,
		Example: `  sudo oprof-report archive -o incident.oprof --since 03:00 --until 03:30
  oprof-report -l archive:incident.oprof`,
	}
	f := addNamingFlags(cmd)
	f.addWindow(cmd)
	path := cmd.Flags().StringP("output", "o", "", "write to `FILE`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *path == "" || *path == "-" {
			return usage.Errorf("name the file to write with -o")
		}
		return f.run(cmd, args, func(_ io.Writer, r report.Request) error { return report.Archive(*path, r) })
	}
	return cmd
}
