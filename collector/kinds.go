package collector

import (
	"oprof/collector/code"
	"oprof/collector/code/cpython"
	"oprof/collector/code/hotspot"
	"oprof/collector/code/kernel"
	"oprof/collector/code/native"
	"oprof/collector/code/perfmap"
	"oprof/collector/code/v8"
)

// kinds are the kinds of code. Each frame is offered to them in this order, so
// one that knows better goes before one that takes whatever is left.
var kinds = []func(*code.Env) code.Kind{
	kernel.New,
	cpython.New,
	hotspot.New,
	v8.New,
	native.New,
	perfmap.New,
}
