// SPINNER(name) defines a function that uses a given amount of its thread's
// CPU time, nearly all of it in its own body.
#include <time.h>

static inline long cpu_micros(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000L + t.tv_nsec / 1000;
}

#define SPINNER(name)                                            \
	__attribute__((noipa)) void name(long millis) {              \
		for (long end = cpu_micros() + 1000 * millis; cpu_micros() < end;) \
			for (volatile int i = 0; i < 50000; i++) {           \
			}                                                    \
	}
