package main

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"oprof/report"
)

func sessionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sessions [session:PATTERN | archive:FILE]",
		Short: "List the stored sessions with their times and sizes",
		Long: `List each session with its time range, its samples, how many of those were idle,
how many more were lost, its size on disk and its events.`,
		Example: `  oprof-report sessions
  oprof-report sessions --json archive:incident.oprof`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return new(requestFlags).run(cmd, args, func(w io.Writer, r report.Request) error { return report.Sessions(w, r, *asJSON) })
	}
	return cmd
}

func deleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "delete NAME...",
		Short:   "Remove saved sessions",
		Long:    "Remove saved sessions for good. 'oprof reset' erases the current one.",
		Example: "  sudo oprof-report delete before-upgrade",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			for i := range names {
				names[i] = strings.TrimPrefix(names[i], "session:")
			}
			return report.Delete(sessionDir(cmd), names...)
		},
	}
}
