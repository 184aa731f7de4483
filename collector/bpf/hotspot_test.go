package bpf

import (
	"reflect"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

func TestProgramSharesJVM(t *testing.T) {
	if object == "" {
		t.Skip("there is no program for this processor")
	}
	var theirs *btf.Struct
	must(0, must(ebpf.LoadCollectionSpecFromReader(strings.NewReader(object))).Types.TypeByName("jvm", &theirs))
	ours := reflect.TypeFor[JVM]()
	if uintptr(theirs.Size) != ours.Size() || len(theirs.Members) != ours.NumField() {
		t.Fatalf("struct jvm has %d bytes and %d fields", theirs.Size, len(theirs.Members))
	}
	for i, member := range theirs.Members {
		field := ours.Field(i)
		if !strings.EqualFold(strings.ReplaceAll(member.Name, "_", ""), field.Name) ||
			uintptr(member.Offset.Bytes()) != field.Offset {
			t.Errorf("%s is at %d, and %s at %d", member.Name, member.Offset.Bytes(), field.Name, field.Offset)
		}
	}
}
