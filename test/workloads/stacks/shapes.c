// Spends CPU time under stacks of known shape.
//
// Usage: shapes MILLISECONDS SHAPE...
//
// Each shape runs for that much CPU time, with its name as the thread's. The
// word "wait" prints a line and waits for one.
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

// Never inlined, cloned or reasoned about by its callers.
#define FRAME __attribute__((noipa))
// After a call, keeps it from becoming a jump.
#define STAY() __asm__ volatile("" ::: "memory")

static volatile unsigned long sink;

FRAME static void spin(void)
{
	for (int i = 0; i < 300000; i++)
		sink++;
}

FRAME static void descend(int frames)
{
	volatile char pad[240];

	pad[0] = 0;
	if (frames > 1)
		descend(frames - 1);
	else
		spin();
	sink += pad[0];
}

FRAME static void plain(void) { descend(3); STAY(); }
FRAME static void deep(void) { descend(400); STAY(); }
FRAME static void deeper(void) { descend(700); STAY(); }

FRAME static void large(void)
{
	volatile char pad[70000];

	pad[0] = 0;
	spin();
	sink += pad[0];
}

FRAME static long frameless(long x) { return x + 1; }

// Little but a prologue and an epilogue.
FRAME static long saver(long a, long b, long c, long d, long e, long f)
{
	return frameless(a) ^ (a * b) ^ (c * d) ^ (e * f);
}

FRAME static void calls(void)
{
	for (long i = 0; i < 50000; i++)
		sink += saver(i, 2, 3, 4, 5, 6);
}

// With LD_BIND_NOT set, every one of these calls goes through the dynamic linker.
FRAME static void stubs(void)
{
	for (long i = 0; i < 20000; i++)
		sink += labs(i);
}

FRAME static void vdso(void)
{
	struct timespec now;

	for (int i = 0; i < 5000; i++)
		clock_gettime(CLOCK_MONOTONIC, &now);
}

static volatile sig_atomic_t handled;

FRAME static void handler(int number)
{
	for (int i = 0; i < 10; i++)
		spin();
	handled = number;
}

// A leaf, so that on arm64 its return address is only in the saved registers.
FRAME static void victim(void)
{
	while (!handled)
		;
}

FRAME static void arm_timer(int flags)
{
	static char other[1 << 16];

	sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof(other)}, NULL);
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
	handled = 0;
	ualarm(500, 0);
	STAY();
}

FRAME static void signals(void) { arm_timer(0); victim(); STAY(); }
FRAME static void altstack(void) { arm_timer(SA_ONSTACK); victim(); STAY(); }

FRAME static void variable(void)
{
	volatile char *pad = alloca(16 + sink % 4000);

	pad[0] = 0;
	descend(1);
	sink += pad[0];
}

FRAME static void touch(volatile char *a, volatile char *b) { a[0] = b[0] = 0; }

// With alloca and arguments on the stack as well, x86-64 describes the frame by expressions.
FRAME static void aligned(long a, long b, long c, long d, long e, long f, long g)
{
	volatile char line[64] __attribute__((aligned(64)));

	touch(line, alloca(16 + a % 512));
	if (a == 0)
		descend(1);
	sink += b + c + d + e + f + g;
}

FRAME static void realigned(void)
{
	for (long i = 0; i < 100000; i++)
		aligned(i, 2, 3, 4, 5, 6, 7);
}

FRAME static void syscalls(void)
{
	static char buffer[1 << 20];
	int fd = open("/dev/zero", O_RDONLY);

	sink += read(fd, buffer, sizeof(buffer));
	close(fd);
	STAY();
}

FRAME static void faults(void)
{
	enum { SIZE = 1 << 20 };
	volatile char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (int i = 0; i < SIZE; i += 4096)
		touch(memory + i, memory + i);
	munmap((void *)memory, SIZE);
	STAY();
}

FRAME static void *worker(void *unused)
{
	for (int i = 0; i < 200; i++)
		spin();
	return unused;
}

FRAME static void threads(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, worker, NULL) == 0)
		pthread_join(thread, NULL);
}

FRAME static void *deep_worker(void *unused)
{
	for (int i = 0; i < 20; i++)
		descend(400);
	return unused;
}

FRAME static void deep_thread(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, deep_worker, NULL) == 0)
		pthread_join(thread, NULL);
}

// Runs generated code that keeps a frame pointer and calls its argument.
static void (*generated)(void (*)(void));

static void generate(void)
{
#if defined(__aarch64__)
	// stp x29, x30, [sp, #-16]!; mov x29, sp; sub sp, sp, #32; blr x0; mov sp, x29; ldp x29, x30, [sp], #16; ret
	static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd10083ff, 0xd63f0000, 0x910003bf, 0xa8c17bfd, 0xd65f03c0};
#else
	// push %rbp; mov %rsp,%rbp; sub $32,%rsp; call *%rdi; leave; ret
	static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x20, 0xff, 0xd7, 0xc9, 0xc3};
#endif
	char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(memory, code, sizeof(code));
	__builtin___clear_cache(memory, memory + sizeof(code));
	generated = (void *)memory;
}

FRAME static void jit(void) { generated(plain); STAY(); }

#ifdef __LP64__
#include "rules.h"
#endif

static const struct {
	const char *name;
	void (*run)(void);
} shapes[] = {
#define SHAPE(name) {#name, name}
	SHAPE(plain), SHAPE(deep), SHAPE(deeper), SHAPE(large), SHAPE(calls), SHAPE(stubs), SHAPE(vdso),
	SHAPE(signals), SHAPE(altstack), SHAPE(variable), SHAPE(realigned), SHAPE(syscalls), SHAPE(faults),
	SHAPE(threads), SHAPE(deep_thread), SHAPE(jit),
#ifdef __LP64__
	SHAPE(scratch), SHAPE(saved), SHAPE(indexed), SHAPE(sliding), SHAPE(redzone), SHAPE(unframed),
	SHAPE(coroutine), SHAPE(zeroed),
#endif
};

FRAME static double cpu_milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

FRAME static void repeat(void (*run)(void), double milliseconds)
{
	for (double end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
		run();
}

int main(int argc, char **argv)
{
	generate();
	for (int i = 2; i < argc; i++) {
		size_t s = 0;
		char byte;

		prctl(PR_SET_NAME, argv[i]);
		if (strcmp(argv[i], "wait") == 0) {
			if (write(1, "\n", 1) != 1 || read(0, &byte, 1) != 1)
				return 1;
			continue;
		}
		while (strcmp(shapes[s].name, argv[i]) != 0)
			if (++s == sizeof(shapes) / sizeof(*shapes))
				return fprintf(stderr, "no shape is called %s\n", argv[i]), 2;
		repeat(shapes[s].run, atof(argv[1]));
	}
	prctl(PR_SET_NAME, "done");
	return 0;
}
