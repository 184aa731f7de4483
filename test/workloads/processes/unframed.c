// Runs generated code for some milliseconds each way. The thread's name says which:
//   framed   from_native > a function that sets the frame pointer
//   native   from_native > one that does not
//   nested   from_native > one that does > one that does not
// Each has a frame of its own, and then calls plain.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "spin.h"

// Each calls its first argument, with its second as the first.
#if defined(__x86_64__)
#define CALL 0x48, 0x89, 0xf8, 0x48, 0x89, 0xf7, 0xff, 0xd0
static const uint8_t framed[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x60, CALL, 0xc9, 0xc3};
static const uint8_t unframed[] = {0x48, 0x83, 0xec, 0x28, CALL, 0x48, 0x83, 0xc4, 0x28, 0xc3};
#else
#define CALL 0xaa0003e9, 0xaa0103e0, 0xd63f0120
static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xd10183ff, CALL, 0x910003bf, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t unframed[] = {0xf81d0ffe, CALL, 0xf84307fe, 0xd65f03c0};
#endif

static volatile long sink;

__attribute__((noipa)) static void plain(void) {
	for (int i = 0; i < 300000; i++)
		sink++;
}

__attribute__((noipa)) static void from_native(void *code, void *first, void *second) {
	((void (*)(void *, void *))code)(first, second);
	sink++;
}

static void run(const char *name, long millis, void *code, void *first, void *second) {
	prctl(PR_SET_NAME, name);
	for (long end = cpu_micros() + 1000 * millis; cpu_micros() < end;)
		from_native(code, first, second);
}

int main(int argc, char **argv) {
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(code, framed, sizeof framed);
	memcpy(code + 64, unframed, sizeof unframed);
	__builtin___clear_cache(code, code + 128);
	run("framed", atol(argv[1]), code, plain, NULL);
	run("native", atol(argv[1]), code + 64, plain, NULL);
	run("nested", atol(argv[1]), code, code + 64, plain);
}
