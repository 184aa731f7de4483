// Keeps a C++ compiler busy for a few seconds.
#include <regex>

bool search(const std::string &text)
{
	return std::regex_search(text, std::regex("a+b[cd]*"));
}
