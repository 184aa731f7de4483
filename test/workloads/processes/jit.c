// A JIT that puts "first" and then "second" at one address, and runs each for
// the given milliseconds. It announces them as its first argument says:
//   map    in a perf map
//   dump   in a jitdump in the current folder
//   stale  not at all, but a map older than the process is there
//   fifo   not at all, and a FIFO is in the map's place
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "spin.h"

// A frame, and a loop that counts its argument down.
#if defined(__x86_64__)
static const uint8_t countdown[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
static const uint32_t countdown[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

static uint64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000ULL + t.tv_nsec;
}

static void put(int fd, const void *data, size_t size) {
	if (write(fd, data, size) != (ssize_t)size)
		exit(1);
}

int main(int argc, char **argv) {
	const char *mode = argv[1], *names[] = {"first", "second"};
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[64];
	int dump = !strcmp(mode, "dump"), fd = -1;
	sprintf(path, dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
	if (!strcmp(mode, "fifo"))
		mkfifo(path, 0644);
	else
		fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
	if (dump) {
		uint32_t header[10] = {0x4A695444, 1, sizeof header};
		put(fd, header, sizeof header);
		mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
	} else if (!strcmp(mode, "stale")) {
		struct timespec old[2] = {{time(NULL) - 60}, {time(NULL) - 60}};
		dprintf(fd, "%lx 100 stale\n", (long)code);
		futimens(fd, old);
	}

	for (int i = 0; i < 2; i++) {
		memcpy(code, countdown, sizeof countdown);
		__builtin___clear_cache(code, code + sizeof countdown);
		if (dump) {
			struct {
				uint32_t id, size;
				uint64_t time;
				uint32_t pid, tid;
				uint64_t vma, address, length, index;
				char name[8], code[sizeof countdown];
			} load = {0, sizeof load, now(), getpid(), getpid(), (uint64_t)code, (uint64_t)code, sizeof countdown, i};
			strcpy(load.name, names[i]);
			put(fd, &load, sizeof load);
		} else if (!strcmp(mode, "map")) {
			dprintf(fd, "%lx %zx %s\n", (long)code, sizeof countdown, names[i]);
		}
		for (long end = cpu_micros() + 1000 * atol(argv[2 + i]); cpu_micros() < end;)
			((void (*)(long))code)(300000);
	}
}
