#!/bin/sh
# Rebuilds the checked-in objects. Debian 12's clang-16 gives the same bytes in any folder.
set -eu
cd "$(dirname "$0")"
clang=${CLANG:-clang-16}
for arch in amd64 arm64; do
	"$clang" -target bpfel -mcpu=v3 -O2 -g -Wall -Werror -nostdinc -fno-ident -fdebug-compilation-dir=. \
		"-DTARGET_$arch" -c unwind.c -o "$arch.o"
	# The loader needs the type information, but not the DWARF it was made from.
	"$("$clang" -print-prog-name=llvm-strip)" --strip-debug "$arch.o"
done
