// Spins for some milliseconds of CPU time in a coroutine of Boost.Context.
#include <boost/context/fiber.hpp>
#include <cstdlib>
#include <ctime>

static volatile unsigned long sink;

extern "C" __attribute__((noipa)) void spin()
{
	for (int i = 0; i < 1000000; i++)
		sink = sink + 1;
}

int main(int, char **argv)
{
	using boost::context::fiber;
	fiber worker{[](fiber &&caller) -> fiber {
		for (;;) {
			spin();
			caller = std::move(caller).resume();
		}
	}};
	for (clock_t end = clock() + atol(argv[1]) * CLOCKS_PER_SEC / 1000; clock() < end;)
		worker = std::move(worker).resume();
}
