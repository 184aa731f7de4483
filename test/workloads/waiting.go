package workloads

// Programs whose waiting is known; their sources say how to run them.
var (
	Waits = Program{Name: "waits", Source: "waiting/waits.c", Flags: []string{"-O1", "-pthread"}}
	Crowd = Program{Name: "crowd", Source: "waiting/crowd.c", Flags: []string{"-O1", "-pthread"}}
)
