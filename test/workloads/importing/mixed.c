// Two processes that each spend about as many milliseconds of CPU as the first
// argument says under main;outer: in compute, in system calls and in page faults.
// Built with -Dcompute=NAME, it is another program with the same layout.
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static volatile long sink;

KEPT void compute(void) {
	for (volatile long i = 0; i < 300000; i++)
		sink += i;
}

KEPT void call_kernel(void) {
	for (int i = 0; i < 1000; i++)
		sink += getppid();
}

KEPT void touch_pages(void) {
	enum { size = 32 * 4096 };
	volatile char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int i = 0; i < size; i += 4096)
		pages[i] = 1;
	munmap((void *)pages, size);
}

KEPT void outer(long milliseconds) {
	while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000)) {
		compute();
		call_kernel();
		touch_pages();
	}
}

int main(int argc, char **argv) {
	fork();
	outer(argc > 1 ? atol(argv[1]) : 50);
	wait(NULL);
	return 0;
}
