#include "_cgo_export.h"

static volatile unsigned long sink;

__attribute__((noipa)) static void c_spin(void)
{
	for (int i = 0; i < 300000; i++)
		sink++;
}

__attribute__((noipa)) void c_middle(void)
{
	c_spin();
	goCallback();
	sink++;
}
