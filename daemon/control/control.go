// Package control is the protocol of the daemon's Unix socket: one JSON
// request and one JSON reply per connection.
package control

import (
	"errors"
	"time"

	"oprof/store/sessiondir"
)

// SocketName is the socket's name inside a session directory.
const SocketName = sessiondir.Socket

// The limits on the length of a message, in bytes.
const (
	maxRequest = 1 << 20
	maxReply   = 4 << 20
)

// ErrNoDaemon means that nothing answers in the session directory.
var ErrNoDaemon = errors.New("no daemon is running")

// Action is what a request asks for. All but [ActionStatus] are for the
// daemon's owner and root alone.
type Action string

// The actions, named after the commands of oprof.
const (
	ActionStatus   Action = "status"
	ActionStart    Action = "start"
	ActionStop     Action = "stop"
	ActionDump     Action = "dump"
	ActionSave     Action = "save"
	ActionReset    Action = "reset"
	ActionShutdown Action = "shutdown"
)

// Request is a message to the daemon.
type Request struct {
	Action   Action              `json:"action"`
	Name     string              `json:"name,omitempty"`     // for save
	Settings map[string][]string `json:"settings,omitempty"` // for start: values by flag name
	// ForReport says that a dump need not wait until the samples' names would survive a power cut.
	ForReport bool `json:"for_report,omitempty"`
}

// Reply is the daemon's answer once it has carried out a request.
type Reply struct {
	Before State  `json:"before"` // the state in which the request found it
	Report Report `json:"report"`
	// Changed says that start replaced some of the daemon's settings.
	Changed bool `json:"changed,omitempty"`
	// Empty says that save found nothing to save.
	Empty bool `json:"empty,omitempty"`
}

// wireReply is a reply or a failure as it crosses the socket.
type wireReply struct {
	Reply
	Error  string `json:"error,omitempty"`
	Denied bool   `json:"denied,omitempty"`
}

// State says whether a daemon is there and sampling.
type State string

// The states.
const (
	Running State = "running"
	Paused  State = "paused"
	Stopped State = "stopped" // there is no daemon
)

// Launcher says what started the process that answers.
type Launcher string

// The launchers.
const (
	ByStart   Launcher = "start"      // "oprof start"
	ByHand    Launcher = "foreground" // oprofd, run directly
	BySystemd Launcher = "systemd"
	ByRecord  Launcher = "record" // "oprof record", which answers status and dump only
)

// Report is the output of "oprof status --json". Its figures run from Started
// to Flushed, whatever was saved or reset in between.
type Report struct {
	State      State     `json:"state"`
	PID        int       `json:"pid,omitempty"`
	SessionDir string    `json:"session_dir"`
	Version    string    `json:"version,omitempty"`
	Launcher   Launcher  `json:"launcher,omitempty"`
	Started    time.Time `json:"started,omitzero"`
	Flushed    time.Time `json:"flushed,omitzero"`

	Unwinder       string  `json:"unwinder,omitempty"`
	UnwinderReason string  `json:"unwinder_reason,omitempty"`
	Events         []Event `json:"events"`
	// Waiting says that waiting is recorded. WaitingReason is why not, or why without BPF.
	Waiting       bool   `json:"waiting"`
	WaitingReason string `json:"waiting_reason,omitempty"`
	// Settings holds the settings that were given or saved, by flag name.
	Settings map[string][]string `json:"settings,omitempty"`

	Samples Samples `json:"samples"`
	// Losses divides Samples.Lost by cause, as sample.Loss spells them.
	Losses map[string]uint64 `json:"losses,omitempty"`
	// Throttled is how often the kernel stopped an event for firing too fast.
	Throttled uint64 `json:"throttled"`
	// LostRecords counts lost side-band records, which tell of processes and mappings.
	LostRecords uint64 `json:"lost_records"`
	// StoreError is why the store cannot write; empty while it can.
	StoreError string   `json:"store_error,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
}

// Event is an event as it was really opened.
type Event struct {
	Name      string `json:"name"`
	Period    uint64 `json:"period,omitempty"`
	Frequency uint64 `json:"frequency,omitempty"`
	Counted   bool   `json:"counted,omitempty"` // by --count: it gives no samples
	Precise   uint8  `json:"precise,omitempty"`
	Unwinder  string `json:"unwinder,omitempty"`
}

// Samples accounts for every sample: Taken is the sum of the rest.
type Samples struct {
	Taken    uint64 `json:"taken"`
	Stored   uint64 `json:"stored"`
	Filtered uint64 `json:"filtered"`
	Lost     uint64 `json:"lost"`
	// Backlog waits in memory while the store cannot write.
	Backlog uint64 `json:"backlog"`
}
