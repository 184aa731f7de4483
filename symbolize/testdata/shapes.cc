// The kinds of C++ function whose debug data differs: templates, methods
// defined out of line, lambdas, local classes, cold parts and discarded code.
#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace shapes {

template <typename T> struct Box {
	T width, height;
	__attribute__((always_inline)) T area() const { return width * height + width / height; }
};

struct Shelf {
	std::vector<Box<long>> boxes;
	long total(long scale) const;
};

__attribute__((noinline)) long Shelf::total(long scale) const {
	long sum = 0;
	for (const auto &box : boxes)
		sum += box.area() * scale;
	return sum;
}

// The linker discards this, and leaves its debug data describing address 0.
void unused(volatile long *p) {
#define TEN(x) x x x x x x x x x x
	TEN(TEN(TEN(p[1] += 1000;)))
}

} // namespace shapes

int main(int argc, char **argv) {
	struct Local {
		__attribute__((noinline)) static long check(long n) {
			if (n > 1000)
				throw std::range_error("too many");
			return n;
		}
	};
	std::map<std::string, shapes::Shelf> shelves;
	for (int i = 0; i < argc; i++)
		shelves[argv[i]].boxes.push_back({Local::check(i), argc});
	long sum = 0;
	for (auto &[name, shelf] : shelves) {
		std::sort(shelf.boxes.begin(), shelf.boxes.end(), [](auto a, auto b) { return a.area() < b.area(); });
		sum += shelf.total(name.size());
	}
	return sum == 1;
}
