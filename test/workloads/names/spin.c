// Spends argv[1] milliseconds of CPU time in a function called SPIN, or
// without an argument, until its standard input has something to read.
// Versions that differ only in SPIN have the same code at the same offsets, so
// a name taken from the wrong file would look right.
#include <poll.h>
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void stir(unsigned long n)
{
	sink = sink * 31 + n;
}

static __attribute__((noinline)) void SPIN(void)
{
	for (unsigned long i = 0; i < 200000; i++)
		stir(i);
}

int main(int argc, char **argv)
{
	struct pollfd input = {.events = POLLIN};
	do
		SPIN();
	while (argc > 1 ? clock() < atol(argv[1]) * (CLOCKS_PER_SEC / 1000) : poll(&input, 1, 0) == 0);
	return 0;
}
