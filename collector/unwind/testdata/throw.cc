// Throws through frames of several sizes, so that a return address that has been
// copied down from the catching frame can lead to a real one.
#define FRAME extern "C" __attribute__((noipa))

static volatile int sink;

struct Guard {
	~Guard() { sink = sink + 1; }
};

FRAME void inner() { throw 1; }
FRAME void unguarded() { inner(); sink = 0; }
FRAME void guarded() { Guard guard; unguarded(); }
FRAME void large() { volatile char pad[200] = {}; Guard guard; guarded(); sink = pad[0]; }

int main()
{
	try {
		large();
	} catch (int) {
		return 0;
	}
	return 1;
}
