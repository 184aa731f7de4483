package oprofile

import "testing"

func TestCountersAreNumberedAsOProfileDid(t *testing.T) {
	t.Setenv("OPROFILE_EVENTS_DIR", "")
	got, err := new(ophelp).checkEvents(newResolver("i386/ppro"), []string{"INST_RETIRED", "FLOPS"})
	if err != nil || got != "1 0" {
		t.Errorf("FLOPS needs counter 0, but the counters are %q, %v", got, err)
	}
}
