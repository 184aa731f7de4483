// burst: takes 2,000 page faults slowly in trickle, and then 38,000 at once in
// burst. Sampled at a frequency, trickle has many samples with short periods.
#include <sys/mman.h>
#include <time.h>

static volatile char *page;

static long long used_us(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000LL + t.tv_nsec / 1000;
}

__attribute__((noinline)) void trickle(void)
{
	for (int i = 0; i < 2000; i++) {
		*page = 1; // trickling
		madvise((void *)page, 1, MADV_DONTNEED);
		for (long long until = used_us() + 400; used_us() < until;)
			;
	}
}

__attribute__((noinline)) void burst(void)
{
	for (int i = 0; i < 38000; i++) {
		*page = 1; // bursting
		madvise((void *)page, 1, MADV_DONTNEED);
	}
}

int main(void)
{
	page = mmap(0, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (page == MAP_FAILED)
		return 1;
	trickle();
	burst();
	return 0;
}
