// Spins on the cycle counter under 28 frames, for as many milliseconds as each
// line of input says. After each it prints the median length in nanoseconds of
// the interruptions it saw. It stays on the first CPU that it is allowed.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// A shorter gap is the loop itself; a longer one is another thread's turn.
enum { SHORTEST_NS = 500, LONGEST_NS = 200000, MAX_GAPS = 1 << 16 };
// With THREADS, that many take turns which are shorter than the time between samples.
enum { TURN_NS = 150000 };

static uint64_t gaps[MAX_GAPS + 64]; // threads may pass the test of count together
static size_t count;
static double length_ns, ticks_per_ns;

static inline uint64_t ticks(void)
{
#if defined(__aarch64__)
	uint64_t value;
	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(value));
	return value;
#else
	return __builtin_ia32_rdtsc();
#endif
}

static double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

__attribute__((noipa)) static void watch(void)
{
	uint64_t shortest = SHORTEST_NS * ticks_per_ns, longest = LONGEST_NS * ticks_per_ns, last = ticks();
	for (uint64_t end = last + length_ns * ticks_per_ns; last < end && count < MAX_GAPS;) {
		uint64_t now = ticks();
		if (now - last > shortest && now - last < longest)
			gaps[count++] = now - last;
		last = now;
#ifdef THREADS
		static __thread uint64_t turn_ends;
		if (now > turn_ends) {
			sched_yield();
			last = ticks();
			turn_ends = last + TURN_NS * ticks_per_ns;
		}
#endif
	}
}

// Each is a function of its own with an ordinary frame, so each has its own rule.
#define CALLER(name, callee)                          \
	__attribute__((noipa)) static void name(void) \
	{                                             \
		volatile char pad[96];                \
		pad[0] = 0;                           \
		callee();                             \
		pad[1] = pad[0];                      \
	}
#define FOUR(name, callee) CALLER(name##1, callee) CALLER(name##2, name##1) CALLER(name##3, name##2) CALLER(name, name##3)

// With watch, main and the C library's three, these make 28.
FOUR(a, watch) FOUR(b, a) FOUR(c, b) FOUR(d, c) FOUR(e, d) CALLER(f, e) CALLER(g, f) CALLER(h, g)

// An interpreter that calls main brings frames of its own, and sets this to watch.
#if defined(THREADS)
CALLER(i, h) // a thread begins with one frame fewer
static void *thread(void *unused)
{
	i();
	return (void *)count;
}

static void take_turns(void)
{
	pthread_t threads[THREADS];
	for (int n = 0; n < THREADS; n++)
		pthread_create(&threads[n], NULL, thread, NULL);
	for (int n = 0; n < THREADS; n++)
		pthread_join(threads[n], NULL);
}
#define OUTERMOST take_turns
#elif !defined(OUTERMOST)
#define OUTERMOST h
#endif

static int compare(const void *x, const void *y)
{
	return (*(const uint64_t *)x > *(const uint64_t *)y) - (*(const uint64_t *)x < *(const uint64_t *)y);
}

static int stay_on_first_cpu(void)
{
	cpu_set_t cpus;
	int first = 0;

	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		return -1;
	while (!CPU_ISSET(first, &cpus))
		first++;
	CPU_ZERO(&cpus);
	CPU_SET(first, &cpus);
	return sched_setaffinity(0, sizeof(cpus), &cpus);
}

int main(void)
{
	if (stay_on_first_cpu())
		return 1;
	double began = nanoseconds();
	uint64_t first = ticks();

	for (double millis; scanf("%lf", &millis) == 1; count = 0) {
		while (nanoseconds() < began + 1e7)
			;
		ticks_per_ns = (ticks() - first) / (nanoseconds() - began);
		length_ns = millis * 1e6;
		OUTERMOST();
		qsort(gaps, count, sizeof(*gaps), compare);
		printf("%.0f\n", count ? gaps[count / 2] / ticks_per_ns : 0);
		fflush(stdout);
	}
	return 0;
}
