// split MS: spends 60, 30 and 10% of MS milliseconds of CPU time in three
// functions, and prints the nanoseconds that it used in all.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long long used(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

// The clock is a system call, so it is read rarely. The multipliers differ so
// that the functions cannot be folded into one.
#define SPINNER(name, multiplier)                                  \
	__attribute__((noinline)) void name(long long until)       \
	{                                                          \
		unsigned x = 1;                                    \
		while (used() < until)                             \
			for (int i = 0; i < 300000; i++) {         \
				x = x * multiplier + 1;            \
				__asm__ volatile("" : "+r"(x));    \
			}                                          \
	}

SPINNER(sixty, 1664525)
SPINNER(thirty, 22695477)
SPINNER(ten, 69069)

int main(int argc, char **argv)
{
	long long tenth = atoll(argv[argc - 1]) * 100000, start = used();
	sixty(start + 6 * tenth);
	thirty(start + 9 * tenth);
	ten(start + 10 * tenth);
	printf("%lld\n", used());
	return 0;
}
