package pmu

import (
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// Tracefs is the kernel's catalogue of tracepoints.
type Tracefs struct {
	machine *Machine
	dir     string
}

// Tracefs finds the catalogue, or says how to make it readable.
func (m *Machine) Tracefs() (Tracefs, error) {
	cause := "tracefs is not mounted: run 'mount -t tracefs nodev /sys/kernel/tracing' as root"
	for i, dir := range []string{"sys/kernel/tracing", "sys/kernel/debug/tracing"} {
		_, err := fs.ReadDir(m.root, path.Join(dir, "events"))
		if err == nil {
			return Tracefs{m, dir}, nil
		}
		if i == 0 && errors.Is(err, fs.ErrPermission) {
			cause = "/" + dir + " is closed to this user: run as root, or remount it with a gid= of yours"
		}
	}
	return Tracefs{}, errors.New(cause)
}

// Find returns a tracepoint's name as the kernel spells it, and its ID.
func (t Tracefs) Find(system, event string) (name string, id uint64, ok bool) {
	system, ok = fold(t.machine.list(t.dir, "events"), system)
	if !ok {
		return "", 0, false
	}
	event, ok = fold(t.machine.list(t.dir, "events", system), event)
	if !ok {
		return "", 0, false
	}
	id, err := strconv.ParseUint(t.machine.read(t.dir, "events", system, event, "id"), 10, 64)
	return system + ":" + event, id, err == nil
}

// Names returns every tracepoint as SYSTEM:EVENT.
func (t Tracefs) Names() []string { return strings.Fields(t.machine.read(t.dir, "available_events")) }
