// Two arm64 instructions, a hundred million times.
int main(void)
{
	long turns = 100000000;
	__asm__ volatile("1: subs %0, %0, #1\n\tb.ne 1b" : "+r"(turns) : : "cc");
	return 0;
}
