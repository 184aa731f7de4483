// Programs whose files cannot be read for a while.
//
//   obstacles lease LIBRARY OFFSET
//     maps LIBRARY, and calls the function at OFFSET again and again: for 300 ms of CPU time under a
//     write lease, and as long again without
//   obstacles fuse DIRECTORY PROGRAM VICTIM COPIES ARG...
//     mounts a file system of copies of PROGRAM and runs each. It never answers an open by the
//     process VICTIM. It says "ready" once the copies have ended, and exits at a line on its input.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

static int device, program;
static const char *victim;

static void answer(const struct fuse_in_header *request, int error, void *body, size_t size) {
	struct fuse_out_header header = {.len = sizeof header + size, .error = -error, .unique = request->unique};
	struct iovec parts[] = {{&header, sizeof header}, {body, size}};
	if (writev(device, parts, 2) < 0 && errno != ENOENT)
		exit(1);
}

static struct fuse_attr attributes(uint64_t node) {
	struct stat st;
	fstat(program, &st);
	int type = node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
	return (struct fuse_attr){.ino = node, .mode = type | 0755, .nlink = 1, .size = st.st_size};
}

static int is_victim(unsigned thread) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%s/task/%u", victim, thread);
	return access(path, F_OK) == 0;
}

static void *serve(void *unused) {
	static uint64_t in[FUSE_MIN_READ_BUFFER], out[1 << 17];
	const struct fuse_in_header *request = (void *)in;
	const void *body = request + 1;
	while (read(device, in, sizeof in) > 0 || errno == EINTR || errno == ENOENT) {
		switch (request->opcode) {
		case FUSE_INIT:
			answer(request, 0, &(struct fuse_init_out){.major = 7, .minor = 31, .max_write = 4096}, sizeof(struct fuse_init_out));
			break;
		case FUSE_LOOKUP: {
			uint64_t node = 2 + atoi(body);
			struct fuse_entry_out entry = {.nodeid = node, .entry_valid = 3600, .attr_valid = 3600, .attr = attributes(node)};
			answer(request, 0, &entry, sizeof entry);
			break;
		}
		case FUSE_GETATTR:
			answer(request, 0, &(struct fuse_attr_out){.attr_valid = 3600, .attr = attributes(request->nodeid)}, sizeof(struct fuse_attr_out));
			break;
		case FUSE_OPEN:
			if (!is_victim(request->pid))
				answer(request, 0, &(struct fuse_open_out){0}, sizeof(struct fuse_open_out));
			break;
		case FUSE_READ: {
			const struct fuse_read_in *range = body;
			answer(request, 0, out, pread(program, out, range->size, range->offset));
			break;
		}
		case FUSE_FORGET:
		case FUSE_BATCH_FORGET:
		case FUSE_INTERRUPT:
			break;
		default:
			answer(request, ENOSYS, NULL, 0);
		}
	}
	return NULL;
}

static int fuse(char **args) {
	char text[4200];
	device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	program = open(args[1], O_RDONLY | O_CLOEXEC);
	victim = args[2];
	snprintf(text, sizeof text, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
	if (mount("obstacles", args[0], "fuse", 0, text) != 0)
		return perror("mount"), 1;
	pthread_t server;
	pthread_create(&server, NULL, serve, NULL);
	for (int copy = atoi(args[3]); copy > 0; copy--) {
		snprintf(text, sizeof text, "%s/%d", args[0], copy);
		if (fork() == 0) {
			execv(text, args + 3);
			_exit(1);
		}
	}
	while (wait(NULL) > 0) {
	}
	puts("ready");
	fflush(stdout);
	getchar();
	return 0;
}

static int lease(char **args) {
	int fd = open(args[0], O_RDONLY);
	char *image = mmap(NULL, 1 << 20, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
	void (*function)(void) = (void *)(image + atol(args[1]));
	signal(SIGIO, SIG_IGN); // the request to give the lease up
	if (fcntl(fd, F_SETLEASE, F_WRLCK) != 0)
		return perror("taking a lease"), 1;
	while (cpu_micros() < 300000)
		function();
	fcntl(fd, F_SETLEASE, F_UNLCK);
	while (cpu_micros() < 600000)
		function();
	return 0;
}

int main(int argc, char **argv) { return strcmp(argv[1], "fuse") == 0 ? fuse(argv + 2) : lease(argv + 2); }
