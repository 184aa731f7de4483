// Passes once through every sort of code whose frames are described unusually or not at all.
#include <alloca.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

__attribute__((noipa)) static void touch(char *a, char *b) { a[0] = b[0] = 0; }

__attribute__((noipa)) static long realigned(long a, long b, long c, long d, long e, long f, long g)
{
	char line[64] __attribute__((aligned(64)));

	touch(line, alloca(a));
	return b + c + d + e + f + g;
}

__attribute__((noipa)) static int compare(const void *a, const void *b) { return strcmp(a, b); }

int main(void)
{
	char words[][2] = {"b", "c", "a"};
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	qsort(words, 3, sizeof(*words), compare);
	return realigned(16, 0, 0, 0, 0, 0, 0);
}
