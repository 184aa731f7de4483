// repeat N COMMAND...: runs a command N times, one after another, and prints
// the nanoseconds of CPU time that all this took.
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

extern char **environ;

static long long used(int who)
{
	struct rusage r;
	getrusage(who, &r);
	return (r.ru_utime.tv_sec + r.ru_stime.tv_sec) * 1000000000LL + (r.ru_utime.tv_usec + r.ru_stime.tv_usec) * 1000LL;
}

int main(int argc, char **argv)
{
	for (long n = argc > 2 ? atol(argv[1]) : 0; n > 0; n--) {
		pid_t pid;
		int status;
		if (posix_spawn(&pid, argv[2], NULL, NULL, argv + 2, environ) || waitpid(pid, &status, 0) < 0 || status)
			return 1;
	}
	printf("%lld\n", used(RUSAGE_SELF) + used(RUSAGE_CHILDREN));
	return 0;
}
