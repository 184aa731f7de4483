// Package imports holds the one-way flow between the packages.
package imports

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"oprof/internal/testenv"
)

// mayImport lists what the packages at or below a folder may import, beside
// internal. A pattern is a package, or with "/..." a whole tree. The longest
// folder that holds a package applies. A stage's parts are never allowed the
// package at its top, which drives them.
var mayImport = map[string][]string{
	"cmd":             {"cmd/...", "collector/perf", "daemon/...", "events/...", "report/...", "store/...", "symbolize/..."},
	"daemon":          {"collector/...", "daemon/...", "events", "store/...", "symbolize"},
	"daemon/control":  {"store/sessiondir"},
	"collector":       {"collector/...", "events"},
	"collector/perf":  {"collector/perf/..."},
	"events":          {"collector/perf", "events/internal/..."},
	"events/doctor":   {"collector/...", "events/..."},
	"events/example":  {"events"},
	"events/stat":     {"collector/perf", "events"},
	"store":           {"store/..."},
	"symbolize":       {"symbolize/..."},
	"report":          {"daemon/control", "report/...", "store/...", "symbolize/..."},
	"report/graph":    {"report/query"},
	"report/importer": {"collector/perfdata", "store", "symbolize"},
	"report/query":    {"daemon/control", "report/importer", "store/...", "symbolize/..."},
	"internal":        {},
}

// clients are built on the package at the top of their stage, and are no parts of it.
var clients = []string{"events/doctor", "events/example", "events/stat"}

type pkg struct {
	ImportPath, Name, Dir  string
	GoFiles, Imports, Deps []string
}

var list = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command("go", "list", "-buildvcs=false", "-json=ImportPath,Name,Dir,GoFiles,Imports,Deps", "./...")
	cmd.Dir, cmd.Stderr = testenv.Source(), os.Stderr
	return cmd.Output()
})

// packages returns the product's packages by their path in the module, without
// those that only tests use.
func packages(t *testing.T) map[string]pkg {
	listed, err := list()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]pkg{}
	for decoder := json.NewDecoder(bytes.NewReader(listed)); decoder.More(); {
		var p pkg
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		path := strings.TrimPrefix(p.ImportPath, "oprof/")
		if !within(path, "test") && !within(path, "internal/testenv") && !strings.HasSuffix(path, "test") {
			all[path] = p
		}
	}
	return all
}

func within(path, folder string) bool { return strings.HasPrefix(path+"/", folder+"/") }

func stage(path string) string { return strings.Split(path, "/")[0] }

func allowed(path, imported string) bool {
	if imported == stage(path) && !slices.Contains(clients, path) {
		return false
	}
	folder := path
	for mayImport[folder] == nil && folder != "." {
		folder = filepath.Dir(folder)
	}
	return within(imported, "internal") || slices.ContainsFunc(mayImport[folder], func(pattern string) bool {
		tree, whole := strings.CutSuffix(pattern, "/...")
		return imported == pattern || whole && within(imported, tree)
	})
}

func TestImportsFlowOneWay(t *testing.T) {
	all := packages(t)
	for path, p := range all {
		for _, imported := range p.Imports {
			own, ours := strings.CutPrefix(imported, "oprof/")
			_, product := all[own]
			if ours && (!product || !allowed(path, own)) {
				t.Errorf("%s imports %s", path, own)
			}
		}
	}
}

// Nothing outside cmd may import cmd, so what lies there stays there.
func TestCommandLineStaysInCmd(t *testing.T) {
	for path, p := range packages(t) {
		if stage(path) == "cmd" {
			continue
		}
		if slices.Contains(p.Deps, "github.com/spf13/cobra") {
			t.Errorf("%s links cobra", path)
		}
		if strings.Contains(path, "oprofile") || strings.Contains(path, "opreport") {
			t.Errorf("%s: OProfile's flags and layouts belong under cmd", path)
		}
	}
}

func TestNoLibraryHasInit(t *testing.T) {
	for path, p := range packages(t) {
		if p.Name == "main" {
			continue
		}
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			for _, declaration := range file.Decls {
				if f, ok := declaration.(*ast.FuncDecl); ok && f.Recv == nil && f.Name.Name == "init" {
					t.Errorf("%s/%s has an init function", path, name)
				}
			}
		}
	}
}

func TestInternalHoldsOnlyWhatStagesShare(t *testing.T) {
	all := packages(t)
	// users returns the stages that import a package, directly or through internal.
	var users func(shared pkg) map[string]bool
	users = func(shared pkg) map[string]bool {
		stages := map[string]bool{}
		for path, p := range all {
			switch {
			case !slices.Contains(p.Imports, shared.ImportPath):
			case stage(path) == "internal":
				maps.Copy(stages, users(p))
			default:
				stages[stage(path)] = true
			}
		}
		return stages
	}
	for path, p := range all {
		if stage(path) == "internal" && len(users(p)) < 2 {
			t.Errorf("%s is used only by %v", path, slices.Collect(maps.Keys(users(p))))
		}
	}
}

func TestDaemonLinksNoHTTP(t *testing.T) {
	if deps := packages(t)["cmd/oprofd"].Deps; len(deps) == 0 || slices.Contains(deps, "net/http") {
		t.Errorf("oprofd links %v", deps)
	}
}
