// Threads whose waits are known. "waits SECONDS DIR" runs them for that long, and
// prints for each a line "THREAD FUNCTION KIND NANOSECONDS" for each way in which it
// waited, and one with the kind "wall" for its life. DIR must allow direct I/O.
// Two hogs share a CPU, which the other threads keep off if they may use another.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))
#define NO_TAIL_CALL asm volatile("" ::: "memory")

static long long deadline;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int pipes[2], flocked, data;
static __thread int schedstat;
static void *block;

static long long clock_ns(clockid_t clock)
{
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static long long now(void) { return clock_ns(CLOCK_MONOTONIC); }

// blocked returns a clock that runs while the thread is neither on a CPU nor queued for one.
static long long blocked(void)
{
	for (long long last = -1;;) {
		char text[96] = "";
		long long ran, queued, off = now() - clock_ns(CLOCK_THREAD_CPUTIME_ID);
		if (pread(schedstat, text, sizeof(text) - 1, 0) < 0 || sscanf(text, "%lld %lld", &ran, &queued) != 2)
			abort();
		if (queued == last) // it was not preempted between the readings
			return off - queued;
		last = queued;
	}
}

static void pause_for(long long ns)
{
	nanosleep(&(struct timespec){ns / 1000000000, ns % 1000000000}, NULL);
}

KEPT static void in_short_sleeps(void) { pause_for(1000000); NO_TAIL_CALL; }
KEPT static void in_naps(void) { pause_for(100000); NO_TAIL_CALL; }
KEPT static void in_turns(void) { pause_for(3000000 + random() % 4000000); NO_TAIL_CALL; }
KEPT static void in_mutex(void) { pthread_mutex_lock(&mutex); NO_TAIL_CALL; }
KEPT static void in_flock(void) { flock(flocked, LOCK_EX); NO_TAIL_CALL; }
KEPT static void in_stop(void) { raise(SIGSTOP); NO_TAIL_CALL; }

KEPT static void in_pipe(void)
{
	char byte;
	if (read(pipes[0], &byte, 1) < 0)
		abort();
}

KEPT static void in_disk(void)
{
	if (pread(data, block, 1 << 20, 0) < 0)
		abort();
}

KEPT static void in_spin(void)
{
	for (volatile int i = 0; i < 1000000; i++)
		;
}

struct way {
	const char *function, *kind;
	void (*wait)(void);
	long long total;
};
#define WAY(function, kind) {#function, kind, function}

struct worker {
	const char *name;
	struct way ways[2]; // taken in turn
	long long born, lived;
};

static void *work(void *argument)
{
	struct worker *w = argument;
	prctl(PR_SET_NAME, w->name);
	schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
	do {
		for (struct way *way = w->ways; way < w->ways + 2 && way->wait; way++) {
			long long before = way->wait == in_spin ? 0 : blocked();
			way->wait();
			if (way->wait != in_spin)
				way->total += blocked() - before;
			if (way->wait == in_mutex)
				pthread_mutex_unlock(&mutex);
		}
	} while (now() < deadline);
	long long ran = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	w->lived = now() - w->born;
	if (w->ways[0].wait == in_spin)
		w->ways[0].total = w->lived - ran;
	return NULL;
}

// print is left to the main thread, as a worker would outlive its own figures by doing it.
static void print(struct worker *w)
{
	for (struct way *way = w->ways; way < w->ways + 2 && way->wait; way++)
		printf("%s %s %s %lld\n", w->name, way->function, way->kind, way->total);
	printf("%s - wall %lld\n", w->name, w->lived);
}

static struct worker workers[] = {
	{"sleeper", {WAY(in_short_sleeps, "sleep")}},
	{"napper", {WAY(in_naps, "sleep")}},
	{"locker", {WAY(in_mutex, "lock")}},
	{"flocker", {WAY(in_flock, "lock")}},
	{"reader", {WAY(in_disk, "disk")}},
	{"mixer", {WAY(in_pipe, "io"), WAY(in_turns, "sleep")}},
	{"hog-a", {WAY(in_spin, "runqueue")}},
	{"hog-b", {WAY(in_spin, "runqueue")}},
};
enum { WORKERS = sizeof(workers) / sizeof(*workers) };

int main(int argc, char **argv)
{
	if (argc != 3 || chdir(argv[2]) || pipe(pipes) || posix_memalign(&block, 4096, 1 << 20))
		return 2;
	data = open("data", O_RDWR | O_CREAT | O_DIRECT, 0600);
	if (write(data, block, 1 << 20) < 0 || fsync(data))
		return 3;
	deadline = now() + atof(argv[1]) * 1e9;
	struct worker *stopped = mmap(NULL, sizeof(*stopped), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	*stopped = (struct worker){"stopped", {WAY(in_stop, "stopped")}, now()};
	pid_t child = fork();
	if (!child)
		_exit(work(stopped) != NULL);

	int holder = open("data", O_RDONLY);
	flocked = open("data", O_RDONLY);
	flock(holder, LOCK_EX);
	pthread_mutex_lock(&mutex);
	pthread_t threads[WORKERS];
	cpu_set_t one = {}, others;
	CPU_SET(sched_getcpu(), &one);
	sched_getaffinity(0, sizeof(others), &others);
	CPU_XOR(&others, &others, &one);
	sched_setaffinity(0, sizeof(others), &others); // fails if there is none
	for (int i = 0; i < WORKERS; i++) {
		workers[i].born = now();
		pthread_create(&threads[i], NULL, work, &workers[i]);
		if (workers[i].ways[0].wait == in_spin)
			pthread_setaffinity_np(threads[i], sizeof(one), &one);
	}
	while (now() < deadline) {
		pause_for(6000000 + random() % 12000000);
		if (write(pipes[1], "", 1) < 0)
			return 4;
	}
	close(pipes[1]);
	close(holder);
	pthread_mutex_unlock(&mutex);
	waitpid(child, NULL, WUNTRACED);
	kill(child, SIGCONT);
	for (int i = 0; i < WORKERS; i++) {
		pthread_join(threads[i], NULL);
		print(&workers[i]);
	}
	waitpid(child, NULL, 0);
	print(stopped);
}
