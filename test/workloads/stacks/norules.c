// Works under known callers, in its own code and in the C library, on the main
// thread and then on another. It is built without unwind tables, and with musl.
// With -DGMP it also multiplies large numbers.
//
// Usage: norules MILLISECONDS
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef GMP
#include <gmp.h>
#endif

// Keeps a function out of line, and its last call from becoming a jump.
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static volatile long sink;
static long budget;

FRAME static void spins(int turns)
{
	while (turns--)
		sink++;
}

FRAME static int compares(const void *a, const void *b)
{
	return strcmp(a, b);
}

FRAME static void sorts(void)
{
	static char words[400][24];

	for (int i = 0; i < 400; i++)
		snprintf(words[i], sizeof(words[i]), "%.9e", (double)random() / 7);
	qsort(words, 400, sizeof(words[0]), compares);
}

FRAME static void copies(size_t size)
{
	char *from = malloc(size), *to = malloc(size);

	for (int i = 0; i < 40; i++) {
		memset(from, i, size);
		memcpy(to, from, size);
		sink += to[size / 2];
	}
	free(from);
	free(to);
}

FRAME static void switches(int which)
{
	volatile char room[which + 100];

	room[which] = 1;
	switch (which % 6) {
	case 0: spins(9000); break;
	case 1: spins(8000); sink += 3; break;
	case 2: sink ^= 5; spins(7000); break;
	case 3: spins(6000); spins(1000); break;
	case 4: sink = room[which]; break;
	case 5: sink *= 7; break;
	}
}

FRAME static void handles(int number)
{
	spins(3000 * number);
}

FRAME static void raises(void)
{
	raise(SIGUSR1);
}

#ifdef GMP
FRAME static void multiplies(void)
{
	mpz_t base, modulus;

	mpz_inits(base, modulus, NULL);
	mpz_fac_ui(base, 300);
	mpz_fib_ui(modulus, 3001);
	mpz_powm(base, base, base, modulus);
	mpz_clears(base, modulus, NULL);
}
#endif

// musl's printf leaves a page untouched, which would cut the first copies of the stack.
FRAME static void touch_stack(void)
{
	volatile char room[32 << 10];

	for (size_t i = 0; i < sizeof(room); i += 1024)
		room[sizeof(room) - 1 - i] = 0;
}

FRAME static void *works(void *unused)
{
	touch_stack();
	for (clock_t end = clock() + budget; clock() < end;) {
		sorts();
		copies(50000);
		for (int i = 0; i < 12; i++)
			switches(i);
		raises();
#ifdef GMP
		multiplies();
#endif
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	budget = atol(argv[argc - 1]) * (CLOCKS_PER_SEC / 1000) / 2;
	signal(SIGUSR1, handles);
	works(NULL);
	return pthread_create(&thread, NULL, works, NULL) || pthread_join(thread, NULL);
}
