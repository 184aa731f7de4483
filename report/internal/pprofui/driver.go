package pprofui

import (
	"errors"
	"flag"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/google/pprof/driver"
	"github.com/google/pprof/profile"
)

// driverMu guards the driver's settings, which are global.
var driverMu sync.Mutex

// The driver fails without a configuration folder, as under systemd, and lists
// the settings saved there. Nothing can be read or made below this one.
var hideSettings = sync.OnceValue(func() error { return os.Setenv("XDG_CONFIG_HOME", os.DevNull) })

// handlers returns the driver's pages for p by path, without letting it listen.
func handlers(p *profile.Profile) (map[string]http.Handler, error) {
	if err := hideSettings(); err != nil {
		return nil, err
	}
	driverMu.Lock()
	defer driverMu.Unlock()
	var pages map[string]http.Handler
	box := sandbox{p}
	err := driver.PProf(&driver.Options{
		Flagset: flags{flag.NewFlagSet("pprof", flag.ContinueOnError)},
		Fetch:   box, Sym: box, Obj: box, UI: box, HTTPTransport: box,
		HTTPServer: func(args *driver.HTTPServerArgs) error {
			pages = args.Handlers
			return nil
		},
	})
	return pages, err
}

// flags gives the driver a fixed command line.
type flags struct{ *flag.FlagSet }

func (flags) StringList(string, string, string) *[]*string { return new([]*string) }
func (flags) ExtraUsage() string                           { return "" }
func (flags) AddExtraUsage(string)                         {}

func (f flags) Parse(func()) []string {
	// The port is never opened. Without some trim_path, pprof would cut file
	// names at the name of the working directory and search for the rest.
	args := []string{
		"-http=localhost:1", "-no_browser", "-trim_path=" + os.DevNull, "-source_path=" + os.DevNull, "profile",
	}
	if f.FlagSet.Parse(args) != nil {
		return nil
	}
	return f.Args()
}

// sandbox stands for everything outside the driver: it hands over one profile,
// and opens no binary, runs no tool and fetches nothing.
type sandbox struct{ profile *profile.Profile }

var errOutside = errors.New("not available in oprof-report serve")

func (s sandbox) Fetch(string, time.Duration, time.Duration) (*profile.Profile, string, error) {
	return s.profile, "", nil // with a source, the driver would save a copy
}

func (sandbox) Open(string, uint64, uint64, uint64, string) (driver.ObjFile, error) {
	return nil, errOutside
}

func (sandbox) Disasm(string, uint64, uint64, bool) ([]driver.Inst, error)      { return nil, errOutside }
func (sandbox) Symbolize(string, driver.MappingSources, *profile.Profile) error { return nil }
func (sandbox) RoundTrip(*http.Request) (*http.Response, error)                 { return nil, errOutside }
func (sandbox) ReadLine(string) (string, error)                                 { return "", errOutside }
func (sandbox) Print(...any)                                                    {}
func (sandbox) PrintErr(...any)                                                 {}
func (sandbox) IsTerminal() bool                                                { return false }
func (sandbox) WantBrowser() bool                                               { return false }
func (sandbox) SetAutoComplete(func(string) string)                             {}
