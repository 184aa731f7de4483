package main

import (
	"io"

	"github.com/spf13/cobra"

	"oprof/internal/usage"
	"oprof/report/query"
	"oprof/report/web"
)

func htmlCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "html -o FILE [SELECTOR...]",
		Short: "Write the browser's viewer and its data as one file",
		Long: `Write the page of 'oprof-report serve' and the selected samples as one HTML file,
for a colleague who has no tools. It opens from disk and uses no network.

The file holds stacks of running and of waiting, with the names of functions,
programs, threads, users and containers. It holds no binaries and no command
lines, and source code only with --sources. The command says what went in.

` + sourceRule("--source-dir", "16") + "\n\n" + selectorSummary,
		Example: `  sudo oprof-report html -o spike.html --since 03:10 --until 03:15
  oprof-report html -o shop.html --sources exe:shop`,
	}
	f := addRequestFlags(cmd)
	var o web.FileOptions
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "", "write to `FILE`; - is standard output")
	flags.BoolVar(&o.Sources, "sources", false, "include the sampled lines of source code, and six around each")
	addSourceDirs(cmd, &o.SourceDirs)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.output == "" {
			return usage.Errorf("name the file to write with -o")
		}
		if len(o.SourceDirs) > 0 && !o.Sources {
			return usage.Errorf("--source-dir says where sources are; add --sources to put them in the file")
		}
		return f.run(cmd, args, func(w io.Writer, r *query.Request) error { return web.WriteFile(w, r, o) })
	}
	return cmd
}
