/*
 * phases NAME MILLISECONDS [PAUSE_MICROSECONDS]
 *
 * Spends that much CPU time under one function, sleeping for the pause after
 * each millisecond. NAME is steady, spike or hostile. The last has markup and
 * terminal escapes in its own name and in its thread's.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;

#define BURN(step) for (int i = 0; i < 100000; i++) sink += (step)

__attribute__((noipa)) void steady_work(void) { BURN(1); }
__attribute__((noipa)) void spike_work(void) { BURN(2); /* the planted spike */ }
__attribute__((noipa)) void handle_request(void) { spike_work(); sink++; }

void hostile(void) __asm__("\"</script><img src=x onerror=pwned=1>\033]2;pwned\007\"");
__attribute__((noipa)) void hostile(void) { BURN(3); /* </span><img src=x onerror=pwned=1> */ }

static long cpu_milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int argc, char **argv)
{
	if (argc < 3) {
		fputs("usage: phases steady|spike|hostile MILLISECONDS [PAUSE_MICROSECONDS]\n", stderr);
		return 2;
	}
	void (*work)(void) = !strcmp(argv[1], "spike") ? handle_request : !strcmp(argv[1], "steady") ? steady_work : hostile;
	if (work == hostile)
		prctl(PR_SET_NAME, "<img>\033[2J\n");
	for (long now, end = atol(argv[2]); (now = cpu_milliseconds()) < end;) {
		while (cpu_milliseconds() == now)
			work();
		if (argc > 3)
			usleep(atoi(argv[3]));
	}
	return 0;
}
