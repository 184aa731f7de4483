// Package manual writes a command's man pages and shell completions from its
// own help. Only builds with the "manual" tag link it: see the Makefile.
package manual

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"oprof/cmd/internal/cli"
	"oprof/internal/version"
)

// Main takes the place of root's program. It writes below the folder that the
// first argument names, laid out as /usr/share is, and exits.
func Main(root *cobra.Command) {
	// The tree is complete, with the common flags, only once it runs.
	root.AddCommand(&cobra.Command{
		Use:    "write-manual DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   func(_ *cobra.Command, args []string) error { return write(root, args[0]) },
	})
	os.Exit(cli.Run(root, append([]string{"write-manual"}, os.Args[1:]...)))
}

func write(root *cobra.Command, share string) error {
	dirs := []string{"man/man1", "bash-completion/completions", "zsh/site-functions", "fish/vendor_completions.d"}
	for _, dir := range dirs {
		if err := os.MkdirAll(filepath.Join(share, dir), 0o755); err != nil {
			return err
		}
	}
	root.InitDefaultVersionFlag()
	forMarkdown(root)
	name := root.Name()
	header := &doc.GenManHeader{Section: "1", Source: "oprof " + version.Number, Manual: "oprof manual"}
	return errors.Join(
		root.GenBashCompletionFileV2(filepath.Join(share, "bash-completion/completions", name), true),
		root.GenZshCompletionFile(filepath.Join(share, "zsh/site-functions", "_"+name)),
		root.GenFishCompletionFile(filepath.Join(share, "fish/vendor_completions.d", name+".fish"), true),
		doc.GenManTree(root, header, filepath.Join(share, "man/man1")),
	)
}

var markdownEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "`", "\\`", "~", `\~`)

// forMarkdown rewrites the help, which is plain text, as the Markdown that
// cobra's generator takes it for. The flags become part of that text, as the
// generator drops the names of their values and garbles "-%".
func forMarkdown(cmd *cobra.Command) {
	cmd.DisableAutoGenTag = true
	cmd.InitDefaultHelpFlag()
	paragraphs := strings.Split(cmp.Or(cmd.Long, cmd.Short), "\n\n")
	for i, paragraph := range paragraphs {
		if strings.Contains("\n"+paragraph, "\n  ") { // a table or an example: keep its layout
			paragraphs[i] = "```\n" + paragraph + "\n```"
		} else {
			paragraphs[i] = markdownEscaper.Replace(paragraph)
		}
	}
	paragraphs = append(paragraphs, "# OPTIONS")
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			paragraphs = append(paragraphs, definition(flag))
		}
	})
	cmd.Long = strings.Join(paragraphs, "\n\n")

	for _, sub := range cmd.Commands() {
		if sub.Name() == "completion" { // its pages would only say how to install what is installed
			sub.Hidden = true
		}
		forMarkdown(sub)
	}
	cmd.NonInheritedFlags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
}

// definition returns a flag's line of --help as an entry of a definition list.
func definition(flag *pflag.Flag) string {
	alone := pflag.NewFlagSet("", pflag.ContinueOnError)
	alone.AddFlag(flag)
	term, meaning, _ := strings.Cut(strings.TrimSpace(alone.FlagUsages()), "  ")
	meaning = strings.Join(strings.Fields(meaning), " ")
	return "**" + markdownEscaper.Replace(term) + "**\n: " + markdownEscaper.Replace(meaning)
}
