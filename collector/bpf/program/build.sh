#!/bin/sh
# Rebuilds the checked-in objects. Debian 12's clang-16 gives the same bytes in any folder.
set -eu
cd "$(dirname "$0")"
clang=${CLANG:-clang-16}
build() {
	"$clang" -target bpfel -mcpu=v3 -O2 -g -Wall -Werror -nostdinc -fno-ident -fdebug-compilation-dir=. \
		"-DTARGET_$arch" -c "$1" -o "$2"
	# The loader needs the type information, but not the DWARF it was made from.
	"$("$clang" -print-prog-name=llvm-strip)" --strip-debug "$2"
}
for arch in amd64 arm64; do
	build unwind.c "$arch.o"
	build sweep.c "sweep_$arch.o"
done
