// One unit of a large C++ program: standard containers and algorithms over
// types of its own. The benchmark copies it with other digits in the namespace.
#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

namespace unit0000 {

template <int N> struct Record {
	std::string name;
	std::vector<long> values;
	bool operator<(const Record &other) const { return name < other.name || values.size() + N < other.values.size(); }
};

template <int N> std::string summarize(std::istream &in) {
	std::unordered_map<std::string, Record<N>> byName;
	std::string name;
	for (long value; in >> name >> value;)
		byName.try_emplace(name, Record<N>{name, {}}).first->second.values.push_back(value);

	std::vector<Record<N>> records;
	for (auto &entry : byName)
		records.push_back(std::move(entry.second));
	std::stable_sort(records.begin(), records.end());

	std::map<size_t, std::deque<std::shared_ptr<Record<N>>>> bySize;
	for (auto &record : records)
		bySize[record.values.size()].push_front(std::make_shared<Record<N>>(record));

	std::ostringstream out;
	std::function<void(const Record<N> &)> print = [&](const Record<N> &r) { out << r.name << N; };
	for (auto &entry : bySize)
		std::for_each(entry.second.begin(), entry.second.end(), [&](auto &r) { print(*r); });
	return out.str();
}

template std::string summarize<1>(std::istream &);
template std::string summarize<2>(std::istream &);

} // namespace unit0000
