package e2e

import (
	"testing"

	"oprof/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
