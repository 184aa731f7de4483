// Spends its time in a template's method that is inlined into a function.
namespace works {
template <typename T> struct Mixer {
	volatile T state;
	__attribute__((always_inline)) void stir(T n) { state = state * 31 + n; }
};

__attribute__((noinline)) void churn(Mixer<unsigned long> &mixer, long turns) {
	for (long i = 0; i < turns; i++)
		mixer.stir(i);
}
} // namespace works

int main(int argc, char **) {
	works::Mixer<unsigned long> mixer{};
	works::churn(mixer, 100000000L * argc);
}
