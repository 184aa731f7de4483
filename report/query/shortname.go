package query

import (
	"cmp"
	"regexp"
	"strings"
)

// NameParts says what a shortened C++ or Rust name keeps beside its path.
type NameParts uint8

// The parts. Types in them lose their own namespaces and template arguments.
const (
	Parameters        NameParts = 1 << iota // and a Rust method's trait
	TemplateArguments                       // or Rust's generic ones
)

// ShortName returns a demangled C++ or Rust name without its return type,
// template arguments and parameters. Any other name is returned as it is.
func ShortName(name string) string { return Shorten(name, 0) }

// Shorten is [ShortName], but keeps some parts.
func Shorten(name string, keep NameParts) string {
	if !isCXXOrRust(name) {
		return name
	}
	s := shortener{rest: name, keep: keep}
	for _, prefix := range []string{"non-virtual thunk to ", "virtual thunk to ", "covariant return thunk to ",
		"TLS init function for ", "TLS wrapper function for ", "transaction clone for "} {
		if s.skip(prefix) {
			s.prefix = prefix
		}
	}
	for s.rest != "" {
		if !s.step() {
			return name
		}
	}
	if len(s.out) == 0 {
		return name
	}
	return s.prefix + string(s.out)
}

// isCXXOrRust tells such names from main.(*T).f, Cart.<init>, <module> and py::<module>:x.py.
func isCXXOrRust(name string) bool {
	bracket := strings.IndexAny(name, "(<[")
	switch {
	case bracket < 0 || strings.HasPrefix(name, "py::"):
		return false
	case strings.Contains(name, "::"):
		return true
	}
	head := name[:bracket]
	return head != "" && !strings.ContainsAny(head, ".:/") && !strings.HasSuffix(head, " ") && strings.Contains(name, "(")
}

// shortener reads a name from left to right, a word or a pair of brackets at a time.
type shortener struct {
	rest, prefix string
	out          []byte
	keep         NameParts
	called       bool // the last thing read was a list of parameters, or a qualifier of one
}

const anonymousNamespace = "(anonymous namespace)"

var (
	operatorName = regexp.MustCompile(
		`^operator(?:\(\)|\[\]| (?:new|delete)(?:\[\])?|"" ?\w+|<=>|->\*?|<<=?|>>=?|&&|\|\||\+\+|--|[-+*/%^&|!=<>]=?|[~,])`)
	qualifier = regexp.MustCompile(`^ (?:const\b|volatile\b|&&?)`)
	rustPath  = regexp.MustCompile(`^\w+(?:::\w+)+$`)
)

func (s *shortener) skip(prefix string) (found bool) {
	s.rest, found = strings.CutPrefix(s.rest, prefix)
	return found
}

func (s *shortener) write(text string) { s.out = append(s.out, text...) }

func (s *shortener) writeIf(part NameParts, text string) {
	if s.keep&part != 0 {
		s.write(text)
	}
}

func (s *shortener) copy(n int) {
	s.write(s.rest[:n])
	s.rest = s.rest[n:]
}

// step reads one piece. It returns false if brackets do not match.
func (s *shortener) step() bool {
	if s.called && s.rest[0] == ' ' {
		if word := qualifier.FindString(s.rest); word != "" {
			s.skip(word)
			s.writeIf(Parameters, word)
			return true
		}
	}
	called := s.called
	s.called = false
	switch c := s.rest[0]; {
	case s.skip(anonymousNamespace + "::"):
	case strings.HasPrefix(s.rest, " [") || c == ' ' && called:
		s.copy(len(s.rest)) // [clone .cold], [shared]
	case c == ' ':
		s.skip(" ")
		s.out = s.out[:0] // that was the return type
	case isWordByte(c):
		s.word()
	case strings.IndexByte("(<[{", c) >= 0:
		n := bracketed(s.rest)
		if n == 0 {
			return false
		}
		group := s.rest[:n]
		s.rest = s.rest[n:]
		s.brackets(group)
	default:
		s.copy(1)
	}
	return true
}

func isWordByte(c byte) bool {
	return c == '_' || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z' || c >= 0x80
}

func wordLength(s string) (n int) {
	for n < len(s) && isWordByte(s[n]) {
		n++
	}
	return n
}

func (s *shortener) word() {
	n := wordLength(s.rest)
	if s.rest[:n] == "decltype" {
		s.rest = strings.TrimPrefix(s.rest[n:], " ")
		s.rest = s.rest[bracketed(s.rest):]
		return
	}
	if s.rest[:n] != "operator" {
		s.copy(n)
		return
	}
	if operator := operatorName.FindString(s.rest); operator != "" {
		s.copy(len(operator))
		if strings.HasPrefix(s.rest, " <") { // as in operator<< <char>
			s.skip(" ")
		}
		return
	}
	// A conversion is named by a type, which may have spaces.
	for n < len(s.rest) && s.rest[n] != '(' {
		n += max(bracketed(s.rest[n:]), 1)
	}
	s.write(withoutArguments(s.rest[:n]))
	s.rest = s.rest[n:]
}

func (s *shortener) brackets(group string) {
	inside := group[1 : len(group)-1]
	afterColons := strings.HasSuffix(string(s.out[max(len(s.out)-2, 0):]), "::")
	switch {
	case group[0] == '(' && len(s.out) == 0 && strings.IndexAny(inside, "*&") == 0:
		s.rest = inside[1:] // a function that returns a pointer to another: void (*f<T>(int))(long)
	case group[0] == '(':
		s.called = true
		s.writeIf(Parameters, "("+briefTypes(inside)+")")
	case strings.HasPrefix(group, "[abi:"):
	case strings.HasPrefix(group, "{lambda"):
		s.write("{lambda" + group[max(strings.LastIndexByte(group, '#'), len("{lambda")):])
	case group[0] != '<':
		s.write(group)
	case len(s.out) == 0:
		s.write(s.rustType(inside))
	case afterColons && strings.HasPrefix(inside, "impl "):
		s.write("<" + briefTypes(inside) + ">")
	default:
		if afterColons { // Rust's f::<T>
			s.out = s.out[:len(s.out)-2]
		}
		s.writeIf(TemplateArguments, "<"+briefTypes(inside)+">")
	}
}

// rustType shortens the "Type as Trait" or "Type" with which a method's name begins.
func (s *shortener) rustType(inside string) string {
	path, _, hasTrait := strings.Cut(withoutArguments(inside), " as ")
	if !rustPath.MatchString(path) || hasTrait && s.keep&Parameters != 0 {
		return "<" + briefTypes(inside) + ">"
	}
	arguments := strings.TrimPrefix(inside, path)
	if n := bracketed(arguments); n > 0 && s.keep&TemplateArguments != 0 {
		return path + "<" + briefTypes(arguments[1:n-1]) + ">"
	}
	return path
}

// bracketed returns the length of the brackets that s begins with, or 0 if it
// begins with none or they never close.
func bracketed(s string) int {
	if s == "" || strings.IndexByte("(<[{", s[0]) < 0 {
		return 0
	}
	// Between other brackets, < and > may be comparisons, and need not be counted.
	angles, others := 0, 0
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == 'o' && strings.HasPrefix(s[i:], "operator"):
			i += len(cmp.Or(operatorName.FindString(s[i:]), "operator")) - 1
		case c == '(' || c == '[' || c == '{':
			others++
		case c == ')' || c == ']' || c == '}':
			others--
		case c == '<' && others == 0:
			angles++
		case c == '>' && others == 0 && s[i-1] != '-':
			angles--
		}
		if angles == 0 && others == 0 {
			return i + 1
		}
	}
	return 0
}

// withoutArguments takes the template arguments out of a list of types.
func withoutArguments(types string) string {
	var out strings.Builder
	for {
		at := strings.IndexByte(types, '<')
		if at < 0 {
			return out.String() + types
		}
		n := bracketed(types[at:])
		if n == 0 {
			return out.String() + types
		}
		out.WriteString(types[:at])
		types = types[at+n:]
	}
}

// briefTypes takes the template arguments and the namespaces out of a list of types.
func briefTypes(types string) string {
	pieces := strings.Split(withoutArguments(types), "::")
	for i, piece := range pieces[:len(pieces)-1] {
		if rest, ok := strings.CutSuffix(piece, anonymousNamespace); ok {
			pieces[i] = rest
		} else {
			pieces[i] = strings.TrimRightFunc(piece, func(r rune) bool { return r >= 0x80 || isWordByte(byte(r)) })
		}
	}
	return strings.TrimSpace(strings.Join(pieces, ""))
}
