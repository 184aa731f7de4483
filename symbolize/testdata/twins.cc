// Functions in pairs with the same code, for a linker or the compiler to fold.
// Built with -DLIBRARY it holds the exported pair; with -DIMPORT, all but that.
#define APART __attribute__((noinline))

extern volatile long tally;
void add_left(), add_right();

#ifndef IMPORT
volatile long tally;
APART void add_left() { tally += 3; }
APART void add_right() { tally += 3; }

// The two symbols of a constructor are one function.
struct Counter {
	Counter();
};
Counter::Counter() { tally = 77; }
#endif

#ifndef LIBRARY
static APART void flip_left() { tally ^= 5; }
static APART void flip_right() { tally ^= 5; }

extern "C" APART void mask_left() { tally &= 9; }
extern "C" APART void mask_right() { tally &= 9; }

extern "C" APART void relay()
{
	tally--;
	add_left(); // a tail call
}

void (*volatile pointer)() = add_left;

int main(int argc, char **)
{
	add_left();
	add_right();
	flip_left();
	flip_right();
	mask_left();
	mask_right();
	relay();
	pointer();
	return argc < 0;
}
#endif
