// Pgo has a hot call that is too costly to inline without a profile, a hot
// call through an interface, and a call that never runs.
package main

var which int // the compiler cannot tell that it stays 0

type shape interface{ area(n int) int }

type square struct{ side int }
type circle struct{ radius int }

func (s *square) area(n int) int { return (s.side*n + n/s.side) % 1009 }
func (c *circle) area(n int) int { return c.radius * n * 3 }

func stir(state, n int) int { return (state*31 + n) % 1000003 }

func costly(n int) int {
	state := n
	for i := range 4 {
		state = stir(state, i) + stir(n, state) + stir(i, n) + stir(state, state) + stir(n, n)
		state = stir(state, 1) + stir(state, 2) + stir(state, 3) + stir(state, 4) + stir(state, 5)
	}
	return state
}

func neverCalled(n int) int {
	return stir(n, 1) + stir(n, 2) + stir(n, 3) + stir(n, 4) + stir(n, 5) + stir(n, 6) + stir(n, 7)
}

//go:noinline
func churn(s shape, turns int) (sum int) {
	for i := range turns {
		sum += costly(i)
		for j := range 8 {
			sum += s.area(sum + j)
		}
	}
	return sum
}

func main() {
	shapes := []shape{&square{3}, &circle{2}}
	if churn(shapes[which], 1500000) == 1 {
		println(neverCalled(which))
	}
}
