// Spins below a buffer whose pages it never touches, on a new thread's stack.
#include <pthread.h>
#include <time.h>

static volatile long sink;

static void *spins(void *unused)
{
	volatile char buffer[12 << 10];

	while (clock() < CLOCKS_PER_SEC)
		for (int i = 0; i < 100000; i++)
			buffer[0] = sink++;
	return unused;
}

int main(void)
{
	pthread_t thread;

	return pthread_create(&thread, 0, spins, 0) || pthread_join(thread, 0);
}
