// Ledger spends its time in a call that is too large to inline without a profile.
package main

var sink uint64

func post(x uint64) uint64 {
	for i := range uint64(8) {
		x = x*6364136223846793005 + i
		x ^= x >> 13
		x += x << 7
		x ^= x >> 17
		x += x << 5
		x ^= x >> 11
		x += x << 3
		x ^= x >> 19
		x += x << 9
		x ^= x >> 23
		x += x << 2
		x ^= x >> 29
		x += x << 6
		x ^= x >> 31
		x += x << 4
		x ^= x >> 15
	}
	return x
}

func main() {
	for range 3_000_000 {
		sink = post(sink)
	}
}
