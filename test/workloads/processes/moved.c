// Code that is not mapped as a plain file.
//
//   moved anonymous|memfd MILLIS   copies its own text over itself, says "ready", waits for a line, and works
//   moved repeat TIMES FILE ARG... runs a copy of FILE from a new memfd each time
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

// The section is padded to whole pages, so that no other code moves with it.
__asm__(".section movable,\"ax\"\n.balign 65536\n.subsection 2\n.balign 65536\n.text");
extern char __start_movable[], __stop_movable[];

__attribute__((section("movable"))) SPINNER(moved_work)

__attribute__((section("movable"), noipa)) void moved_caller(long millis) {
	moved_work(millis);
	__asm__ volatile("");
}

static int move_text(int to_memfd) {
	char *text = __start_movable;
	size_t size = __stop_movable - text;
	int fd = memfd_create("text", 0);
	if (write(fd, text, size) != (ssize_t)size)
		return -1;
	if (to_memfd)
		return mmap(text, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0) == text ? 0 : -1;
	if (mmap(text, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != text)
		return -1;
	if (pread(fd, text, size, 0) != (ssize_t)size)
		return -1;
	__builtin___clear_cache(text, text + size);
	return mprotect(text, size, PROT_READ | PROT_EXEC);
}

static int run_from_memfd(char **argv) {
	int status;
	if (fork() == 0) {
		int fd = memfd_create("program", MFD_CLOEXEC);
		sendfile(fd, open(argv[0], O_RDONLY), NULL, 1 << 30);
		fexecve(fd, argv, environ);
		exit(1);
	}
	return wait(&status) < 0 || status != 0;
}

int main(int argc, char **argv) {
	if (strcmp(argv[1], "repeat") == 0) {
		for (int i = atoi(argv[2]); i > 0; i--)
			if (run_from_memfd(argv + 3))
				return 1;
		return 0;
	}
	if (move_text(strcmp(argv[1], "memfd") == 0))
		return perror("moving the text"), 1;
	puts("ready");
	fflush(stdout);
	getchar();
	moved_caller(atol(argv[2]));
	return 0;
}
