// "crowd IDLE SWITCHES" parks IDLE threads on a condition, and switches about SWITCHES
// times a second. It prints a line once they are parked, and ends with its standard
// input. Each byte of that has eight more threads wait for a mutex that is never released.
// "crowd brief N" runs N threads that sleep 20 ms, one after another.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER, table = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static int parked;

KEPT static void *await_work(void *number)
{
	char name[16];
	snprintf(name, sizeof(name), "pool-%d", (int)(long)number);
	prctl(PR_SET_NAME, name);
	pthread_mutex_lock(&queue);
	parked++;
	for (;;)
		pthread_cond_wait(&work, &queue);
}

KEPT static void *lock_table(void *unused)
{
	pthread_mutex_lock(&table);
	return unused;
}

// Each sleep is two switches: away from the thread, and back.
KEPT static void *keep_switching(void *unused)
{
	for (;;)
		usleep(1000);
}

KEPT static void *nap(void *unused)
{
	usleep(20000);
	return unused;
}

static pthread_t start(void *(*run)(void *), long argument)
{
	pthread_attr_t small;
	pthread_t thread;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	if (pthread_create(&thread, &small, run, (void *)argument))
		exit(3);
	return thread;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	if (!strcmp(argv[1], "brief")) {
		for (int i = atoi(argv[2]); i > 0; i--)
			pthread_join(start(nap, 0), NULL);
		return 0;
	}
	pthread_mutex_lock(&table);
	for (int i = 0; i < atoi(argv[1]); i++)
		start(await_work, i);
	for (int i = 0; i < atoi(argv[2]); i += 1800)
		start(keep_switching, 0);
	while (__atomic_load_n(&parked, __ATOMIC_RELAXED) < atoi(argv[1]))
		usleep(1000);
	dprintf(1, "parked\n");
	for (char byte; read(0, &byte, 1) == 1;)
		for (int i = 0; i < 8; i++)
			start(lock_table, 0);
}
