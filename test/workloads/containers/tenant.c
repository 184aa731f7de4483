// What runs in a container. It sorts with the C library, so that its stacks pass
// through that: main, sort_for, the library's qsort, and a function named by -DCOMPARE.
//
//   tenant MILLIS        sorts for that much CPU time, and prints the nanoseconds it took
//   tenant MILLIS grow   then takes memory until it is killed
//   tenant MILLIS fork   first forks until it may not; each child sorts too
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Bounds, should the container's limits not hold.
enum { MAX_MEBIBYTES = 256, MAX_CHILDREN = 16 };

static long cpu_time(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000000L + t.tv_nsec;
}

static int COMPARE(const void *a, const void *b)
{
	for (volatile int i = 0; i < 2000; i++)
		;
	return *(const int *)a - *(const int *)b;
}

static __attribute__((noinline)) void sort_for(long millis)
{
	int numbers[32] = {0};
	long start = cpu_time();
	while (cpu_time() - start < millis * 1000000)
		qsort(numbers, 32, sizeof numbers[0], COMPARE);
	dprintf(1, "%ld\n", cpu_time() - start);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[2] : "";
	if (!strcmp(mode, "fork"))
		for (int i = 0; i < MAX_CHILDREN && fork() > 0; i++)
			;
	sort_for(atol(argv[1]));
	if (!strcmp(mode, "grow"))
		for (int i = 0; i < MAX_MEBIBYTES * 256; i++)
			*(volatile char *)malloc(4096) = 1;
	while (wait(NULL) > 0)
		;
	return 0;
}
