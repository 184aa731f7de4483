// spike SECOND: works in lead_up until that Unix second, in spike for the next
// two, and in aftermath for one more. It rests for a moment at each change, so
// that a late wake-up cannot carry a function across it.
#include <stdlib.h>
#include <time.h>

static long long now_ms(void)
{
	struct timespec t;
	clock_gettime(CLOCK_REALTIME, &t);
	return t.tv_sec * 1000LL + t.tv_nsec / 1000000;
}

static void sleep_until(long long ms)
{
	struct timespec t = {ms / 1000, ms % 1000 * 1000000};
	clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &t, NULL);
}

// A phase that rests works for five milliseconds in every fifty.
#define PHASE(name, multiplier, rests)                                    \
	__attribute__((noinline)) void name(long long until)              \
	{                                                                 \
		for (unsigned x = 1; now_ms() < until;) {                 \
			for (int i = 0; i < 40000; i++) {                 \
				x = x * multiplier + 1;                   \
				__asm__ volatile("" : "+r"(x));           \
			}                                                 \
			if (rests && now_ms() % 50 >= 5)                  \
				sleep_until(now_ms() / 50 * 50 + 50);     \
		}                                                         \
	}

PHASE(lead_up, 1664525, 1)
PHASE(spike, 22695477, 0)
PHASE(aftermath, 69069, 1)

int main(int argc, char **argv)
{
	const long long margin = 150, start = atoll(argv[argc - 1]) * 1000;
	lead_up(start - margin);
	sleep_until(start + 10);
	spike(start + 2000 - margin);
	sleep_until(start + 2010);
	aftermath(start + 3000);
	return 0;
}
