// Work for g++ -O2: <regex> instantiates a great deal.
#include <map>
#include <regex>
#include <string>

std::map<std::string, int> count_words(const std::string &text)
{
	static const std::regex word("[[:alpha:]]+");
	std::map<std::string, int> counts;
	for (std::sregex_iterator i(text.begin(), text.end(), word), end; i != end; ++i)
		counts[i->str()]++;
	return counts;
}
