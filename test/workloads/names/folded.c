// Three functions with the same code, for the linker to fold. Two of them each
// take a quarter of a second; the third is never called.
#include <time.h>

volatile unsigned long sink;

#define CHURN(name) \
	__attribute__((noipa)) void name(void) \
	{ \
		for (unsigned long i = 0; i < 200000; i++) \
			sink = sink * 31 + i; \
	}

CHURN(dormant)
CHURN(morning)
CHURN(evening)

int main(int argc, char **argv)
{
	if (argc > 1)
		dormant();
	while (clock() < CLOCKS_PER_SEC / 4)
		morning();
	while (clock() < CLOCKS_PER_SEC / 2)
		evening();
	return 0;
}
