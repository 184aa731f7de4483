// Spends some CPU time in a function of its own, in a copy of that which only a
// perf map names, and in the kernel. Replacing "round0000" in the executable makes
// another program, with other names and another build ID.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FOR_A_WHILE for (clock_t end = clock() + CLOCKS_PER_SEC / 14; clock() < end;)

extern char __start_spin[], __stop_spin[];

__attribute__((noinline, section("spin"))) void round0000_native(void)
{
	for (volatile int i = 0; i < 200000; i++)
		;
}

int main(void)
{
	static char buffer[1 << 20];
	size_t size = __stop_spin - __start_spin;
	void *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(code, __start_spin, size);
	sprintf(buffer, "/tmp/perf-%d.map", getpid());
	dprintf(creat(buffer, 0644), "%lx %zx round0000_jit\n", (unsigned long)code, size);

	int zeros = open("/dev/zero", O_RDONLY);
	FOR_A_WHILE ((void (*)(void))code)();
	FOR_A_WHILE read(zeros, buffer, sizeof buffer);
	FOR_A_WHILE round0000_native();
	return 0;
}
