// kitchen CHOP_MS BOIL_MS: spends that much CPU time in chop, through the inlined
// slice, and in boil. lunch calls both, and dinner does half of the boiling.
#include <stdlib.h>
#include <time.h>

static long long used_ms(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000LL + t.tv_nsec / 1000000;
}

static inline __attribute__((always_inline)) void slice(void)
{
	for (unsigned i = 0, x = 1; i < 300000; i++) { x = x * 69069 + 1; __asm__ volatile("" : "+r"(x)); } // slicing
}

__attribute__((noinline)) void chop(long long ms)
{
	for (long long until = used_ms() + ms; used_ms() < until;)
		slice();
}

__attribute__((noinline)) void boil(long long ms)
{
	for (long long until = used_ms() + ms; used_ms() < until;)
		for (unsigned i = 0, x = 1; i < 300000; i++) { x = x * 1664525 + 1; __asm__ volatile("" : "+r"(x)); } // boiling
}

__attribute__((noinline)) void lunch(long long chop_ms, long long boil_ms)
{
	chop(chop_ms);
	boil(boil_ms / 2);
}

__attribute__((noinline)) void dinner(long long boil_ms)
{
	boil(boil_ms / 2);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	lunch(atoll(argv[1]), atoll(argv[2]));
	dinner(atoll(argv[2]));
	return 0;
}
