package importer

import (
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"oprof/internal/sample"
)

// maxNodes is the size of a stack tree at which its batch is handed over.
const maxNodes = 1 << 20

// namedFrame returns the frame that has a name in an image, and enters the name in
// the batch. Its offset is a hash of the name, so files agree on it. The marker of a
// cut stack in one of oprof's own exports becomes a marker again.
func namedFrame(b *sample.Builder, image sample.Image, name sample.Name) sample.Frame {
	if function := name.Lines[0].Function; strings.HasPrefix(function, "[cut: ") {
		for cut := sample.CutDepth; cut != sample.Whole; cut++ {
			if cut.Label() == function {
				return cut.Frame()
			}
		}
	}
	image.Kind = sample.Imported
	offset := xxhash.Sum64(fmt.Append(nil, name.Address, name.Lines))
	frame := sample.Frame{Kind: sample.Imported, Image: b.Image(image), Offset: offset}
	if b.Names == nil {
		b.Names = map[sample.Frame]sample.Name{}
	}
	b.Names[frame] = name
	return frame
}

// noThread is the task of a sample that tells of no process.
var noThread = sample.Task{PID: sample.Dropped, TID: sample.Dropped}
