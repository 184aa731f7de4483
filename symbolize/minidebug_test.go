package symbolize

import (
	"bytes"
	"testing"

	"github.com/ulikunitz/xz"
)

func FuzzUnxz(f *testing.F) {
	const limit = 1 << 12
	plain := bytes.Repeat([]byte("symbol"), 100)
	var packed bytes.Buffer
	w, err := xz.WriterConfig{BlockSize: 250}.NewWriter(&packed)
	if err != nil {
		f.Fatal(err)
	}
	if _, err := w.Write(plain); err != nil || w.Close() != nil {
		f.Fatal(err)
	}
	f.Add(packed.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		out, err := unxz(data, limit)
		if len(out) > limit || bytes.Equal(data, packed.Bytes()) && !bytes.Equal(out, plain) {
			t.Errorf("got %d bytes, %v", len(out), err)
		}
	})
}
