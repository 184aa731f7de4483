package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

const reportTool = "oprof-report"

func reportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "report [ARGUMENT...]",
		Short:   "Run " + reportTool,
		Long:    "Run " + reportTool + " with these arguments: the one beside oprof, or else the one on $PATH.",
		Example: "  oprof report -l --since 15m\n  oprof report tree exe:server",
		// People look for the reports here first.
		SuggestFor:         []string{"tree", "diff", "why", "timeline", "annotate", "pprof", "folded", "serve", "sessions"},
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			path, err := findReportTool()
			if err != nil {
				return err
			}
			err = syscall.Exec(path, append([]string{reportTool}, args...), os.Environ())
			return fmt.Errorf("running %s: %w", path, err)
		},
	}
}

func findReportTool() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), reportTool)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(reportTool)
	if err != nil {
		return "", errors.New(reportTool + " is neither beside oprof nor on $PATH; 'make install' installs both")
	}
	return path, nil
}
