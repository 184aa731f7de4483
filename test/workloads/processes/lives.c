// Processes that begin, change and end in the ways that mislead profilers. The
// working function is named by -DWORK, so that two builds are two programs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

SPINNER(WORK)

static char **args;

static void await_line(void) {
	puts("ready");
	fflush(stdout);
	getchar();
}

static void *exec_from_thread(void *unused) {
	WORK(atol(args[0]));
	execv(args[1], args + 1);
	exit(1);
}

static pthread_t main_thread;

static void *outlive_main(void *unused) {
	pthread_join(main_thread, NULL);
	await_line();
	WORK(atol(args[0]));
	exit(0);
}

// Runs a program to its end and returns its PID.
static int run(char **argv) {
	int pid = fork(), status;
	if (pid == 0) {
		execv(argv[0], argv);
		_exit(1);
	}
	if (waitpid(pid, &status, 0) != pid || status != 0)
		exit(1);
	return pid;
}

int main(int argc, char **argv) {
	const char *mode = argv[1];
	pthread_t thread;
	args = argv + 2;
	if (!strcmp(mode, "work")) { // MILLIS [THREAD-NAME]
		if (args[1])
			prctl(PR_SET_NAME, args[1]);
		WORK(atol(args[0]));
	} else if (!strcmp(mode, "await")) { // MILLIS
		await_line();
		WORK(atol(args[0]));
	} else if (!strcmp(mode, "repeat")) { // TIMES PROGRAM...
		for (int i = atoi(args[0]); i > 0; i--)
			run(args + 1);
	} else if (!strcmp(mode, "thread-exec")) { // MILLIS PROGRAM...
		pthread_create(&thread, NULL, exec_from_thread, NULL);
		pause();
	} else if (!strcmp(mode, "orphan")) { // MILLIS
		main_thread = pthread_self();
		pthread_create(&thread, NULL, outlive_main, NULL);
		pthread_exit(NULL);
#ifndef STATIC
	} else if (!strcmp(mode, "turns")) { // TIMES, then LIBRARY FUNCTION MILLIS twice
		for (int i = 0; i < 2 * atoi(args[0]); i++) {
			char **turn = args + 1 + 3 * (i % 2);
			void *library = dlopen(turn[0], RTLD_NOW);
			void (*work)(long) = dlsym(library, turn[1]);
			printf("%p\n", work);
			work(atol(turn[2]));
			dlclose(library);
		}
#endif
	} else if (!strcmp(mode, "reuse")) { // MILLIS PROGRAM PROGRAM; needs a PID namespace of its own
		for (int i = 1; i <= 2; i++) {
			int next = open("/proc/sys/kernel/ns_last_pid", O_WRONLY);
			if (write(next, "4999", 4) != 4)
				return 1;
			close(next);
			printf("%d\n", run((char *[]){args[i], "work", args[0], NULL}));
		}
	} else {
		return 2;
	}
}
