// Package version names the release.
package version

// Number is the release; the Makefile sets it at link time.
var Number = "0.1.0"
