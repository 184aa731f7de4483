package query

import "testing"

var shortNames = map[string]string{
	"Cart::total(int) const": "Cart::total",
	"price(int)":             "price",
	"unsigned long sum<int, 3ul>(std::array<int, 3ul> const&)":              "sum",
	"std::vector<int, std::allocator<int> >::push_back(int&&) &&":           "std::vector::push_back",
	"std::pair<int, bool>* ns::find<a<((1)>(2))>, &T::operator< >(int)":     "ns::find",
	"decltype (({parm#1}.f)()) ns::call<T>(T&)":                             "ns::call",
	"void (*ns::pick<int>(int))(long)":                                      "ns::pick",
	"decltype(auto) ns::get<0ul>(T&&)":                                      "ns::get",
	"(anonymous namespace)::Pool::~Pool()":                                  "Pool::~Pool",
	"ns::name[abi:cxx11](int) [clone .cold]":                                "ns::name [clone .cold]",
	"ns::same(int) [shared]":                                                "ns::same [shared]",
	"operator new[](unsigned long)@plt":                                     "operator new[]@plt",
	"Key::operator<(Key const&) const":                                      "Key::operator<",
	"Ptr<T>::operator->() const":                                            "Ptr::operator->",
	"std::ostream& std::operator<< <std::char_traits<char> >(char const*)":  "std::operator<<",
	"Id::operator std::basic_string<char>() const":                          "Id::operator std::basic_string",
	"Id::operator unsigned long()":                                          "Id::operator unsigned long",
	"ns::operators::cooperator<int>(int)":                                   "ns::operators::cooperator",
	"Shop::run(int) const::{lambda(std::vector<int>&)#2}::operator()(long)": "Shop::run::{lambda#2}::operator()",
	"non-virtual thunk to Shop::run(int)":                                   "non-virtual thunk to Shop::run",

	"<alloc::vec::Vec<T,A> as core::ops::drop::Drop>::drop":       "alloc::vec::Vec::drop",
	"<shop::Cart<fn(u8) -> u8>>::total::<u64>::{closure#0}":       "shop::Cart::total::{closure#0}",
	"<&T as core::fmt::Display>::fmt":                             "<&T as Display>::fmt",
	"core::ptr::drop_in_place<alloc::string::String>":             "core::ptr::drop_in_place",
	"core::fmt::num::<impl core::fmt::Display for u32>::fmt":      "core::fmt::num::<impl Display for u32>::fmt",
	"std::thread::local::LocalKey<T>::with::{{closure}} [shared]": "std::thread::local::LocalKey::with::{{closure}} [shared]",
}

func TestShortNameKeepsTheFunctionsOwnName(t *testing.T) {
	for name, want := range shortNames {
		if got := ShortName(name); got != want {
			t.Errorf("%s\n got %s\nwant %s", name, got, want)
		}
	}
	for _, name := range []string{
		"main.(*Cart).total", "main.Map[go.shape.func(int) int]", "com.shop.Cart.<init>", "<module>", "f.<locals>.g",
		"py::<module>:/a.py", "(anonymous)", "[cut: depth limit]", "libc.so.6+0x12", "f [shared]", "ns::cut<short",
		"total (shop.py:12)", "-[Cart total:]",
	} {
		if got := ShortName(name); got != name {
			t.Errorf("%s became %s", name, got)
		}
	}
}

func FuzzShorten(f *testing.F) {
	for name := range shortNames {
		f.Add(name, uint8(3))
	}
	f.Fuzz(func(t *testing.T, name string, keep uint8) {
		if short := Shorten(name, NameParts(keep)); short == "" && name != "" {
			t.Errorf("nothing is left of %q", name)
		}
	})
}
