// The tests know this file's line numbers.
#include <string.h>
#include <unistd.h>

volatile unsigned long grain;

static inline __attribute__((always_inline)) void crush(unsigned long n)
{
	grain = grain * 31 + n;
}

static inline __attribute__((always_inline)) void grind(unsigned long n)
{
	crush(n);
	grain ^= n >> 3;
}

__attribute__((noinline)) void mill(unsigned long turns)
{
	for (unsigned long i = 0; i < turns; i++)
		grind(i);
}

// In a stripped library, mill is the nearest exported name to this.
static __attribute__((noinline)) void sift(unsigned long turns)
{
	while (turns--)
		grain /= turns | 1;
}

int main(int argc, char **argv)
{
	mill(strlen(argv[0]));
	sift(getpid());
	return argc < 0;
}
