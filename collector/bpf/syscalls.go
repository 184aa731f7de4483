package bpf

import (
	"errors"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// These are the requests that the library cannot make.

// createOutputs makes the program's array of output events, which the library
// would cut down to one for each CPU, and puts it in place of the one in spec.
func createOutputs(spec *ebpf.CollectionSpec, rings int) (*ebpf.Map, error) {
	fd, err := request(unix.BPF_MAP_CREATE, &struct{ kind, keySize, valueSize, entries uint32 }{
		unix.BPF_MAP_TYPE_PERF_EVENT_ARRAY, 4, 4, uint32(rings),
	})
	if err != nil {
		return nil, err
	}
	outputs, err := ebpf.NewMapFromFD(fd)
	if err != nil {
		return nil, err
	}
	delete(spec.Maps, "outputs")
	for _, program := range spec.Programs {
		if err := program.Instructions.AssociateMap("outputs", outputs); err != nil {
			return nil, errors.Join(err, outputs.Close())
		}
	}
	return outputs, nil
}

// attach links a program to a perf event, with a number that the program can ask for.
func attach(program *ebpf.Program, eventFD int, cookie uint64) (linkFD int, err error) {
	return request(unix.BPF_LINK_CREATE, &struct {
		program, target, kind, flags uint32
		cookie                       uint64
	}{uint32(program.FD()), uint32(eventFD), unix.BPF_PERF_EVENT, 0, cookie})
}

// eventID returns the number that tells a perf event from all others.
func eventID(fd int) (id uint64, err error) {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.PERF_EVENT_IOC_ID, uintptr(unsafe.Pointer(&id)))
	if errno != 0 {
		return 0, errno
	}
	return id, nil
}

func request[T any](command uintptr, attr *T) (fd int, err error) {
	result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}
