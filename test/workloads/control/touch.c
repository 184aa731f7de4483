// touch N: takes N page faults in touch_pages.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((noinline)) void touch_pages(long n)
{
	long size = sysconf(_SC_PAGESIZE);
	volatile char *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	while (n--) {
		*page = 1;
		madvise((void *)page, size, MADV_DONTNEED);
	}
}

int main(int argc, char **argv)
{
	touch_pages(atol(argv[argc - 1]));
	return 0;
}
