// Command checkout is a service that answers requests until it is killed: as many as
// it can, or with an argument that many a second. With STRICT set, a request costs
// 37% more, deep in its calls, and in a function that all the rest spends its time in too.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strconv"
	"time"
)

var (
	strict = os.Getenv("STRICT") != ""
	block  [4096]byte
)

//go:noinline
func digest(units int) {
	for range 8 * units {
		sum := sha256.Sum256(block[:])
		copy(block[:], sum[:])
	}
}

//go:noinline
func decode() { digest(30) }

//go:noinline
func render() { digest(35) }

//go:noinline
func lookUpTax() { digest(30) }

//go:noinline
func validate() {
	digest(5)
	if strict {
		digest(37)
	}
}

//go:noinline
func applyCoupons() { validate() }

//go:noinline
func price() {
	lookUpTax()
	applyCoupons()
}

//go:noinline
func serve() {
	decode()
	price()
	render()
}

func main() {
	var ticks <-chan time.Time
	if len(os.Args) > 1 {
		rate, _ := strconv.Atoi(os.Args[1])
		ticks = time.Tick(time.Second / time.Duration(rate))
	}
	fmt.Println("ready")
	for {
		serve()
		if ticks != nil {
			<-ticks
		}
	}
}
