// faults [wait] N: takes N page faults in take_faults, writing to tally after
// each. With "wait" it prints a line, and once it has read one takes them twice:
// on a thread that was there already and in a new child.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

volatile int tally;
static long wanted;

__attribute__((noinline)) static void take_faults(void)
{
	long size = sysconf(_SC_PAGESIZE);
	volatile char *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (long i = 0; i < wanted; i++) {
		*page = 1;
		madvise((void *)page, size, MADV_DONTNEED);
		tally = i;
	}
}

static void *worker(void *unused)
{
	getchar();
	take_faults();
	return unused;
}

int main(int argc, char **argv)
{
	wanted = atol(argv[argc - 1]);
	if (argc == 2) {
		take_faults();
		return 0;
	}
	pthread_t thread;
	pthread_create(&thread, NULL, worker, NULL);
	puts("ready");
	fflush(stdout);
	pthread_join(thread, NULL);
	if (fork() == 0) {
		take_faults();
		_exit(0);
	}
	wait(NULL);
	return 0;
}
