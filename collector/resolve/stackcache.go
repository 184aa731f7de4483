package resolve

import (
	"math/bits"
	"slices"

	"oprof/collector/record"
	"oprof/internal/sample"
)

const (
	stackCacheBits  = 12
	stackCacheWords = 1 << 16
)

// stackCache remembers which stack a run of addresses became in an address
// space, so that a known stack costs one hash and one comparison instead of
// two look-ups a frame.
type stackCache struct {
	slots [1 << stackCacheBits]cachedStack
	words []uint64
	epoch uint32 // slots of another epoch are empty
}

type cachedStack struct {
	space        uint64
	epoch, start uint32
	stack        sample.StackID
	serial       uint32
	kernel, user uint16
	cut          sample.Cut
	origin       record.Origin
}

// clear empties the cache.
func (c *stackCache) clear() {
	c.epoch++
	c.words = c.words[:0]
}

func (c *stackCache) slot(s *pending) *cachedStack {
	h := mix(mix(s.Space.Version<<8|uint64(s.cut), s.Kernel), s.words)
	return &c.slots[h*0xd6e8feb86659fd93>>(64-stackCacheBits)]
}

// mix keeps multiplication out of the chain of dependent steps, which makes it
// two cycles a frame. A collision costs only a miss.
func mix(h uint64, chain []uint64) uint64 {
	for _, address := range chain {
		h = bits.RotateLeft64(h, 7) + address*0x9e3779b97f4a7c15
	}
	return h
}

// holds reports whether slot is for s's stack.
func (c *stackCache) holds(slot *cachedStack, s *pending) bool {
	if slot.epoch != c.epoch || slot.space != s.Space.Version ||
		slot.cut != s.cut || slot.origin != s.Origin || slot.serial != s.Serial ||
		int(slot.kernel) != len(s.Kernel) || int(slot.user) != len(s.words) {
		return false
	}
	words := c.words[slot.start:]
	return slices.Equal(words[:len(s.Kernel)], s.Kernel) && slices.Equal(words[len(s.Kernel):][:len(s.words)], s.words)
}

func (c *stackCache) put(slot *cachedStack, s *pending, stack sample.StackID) {
	if len(c.words)+len(s.Kernel)+len(s.words) > stackCacheWords {
		c.clear()
	}
	*slot = cachedStack{
		space: s.Space.Version, epoch: c.epoch, start: uint32(len(c.words)), stack: stack, serial: s.Serial,
		kernel: uint16(len(s.Kernel)), user: uint16(len(s.words)), cut: s.cut, origin: s.Origin,
	}
	c.words = append(append(c.words, s.Kernel...), s.words...)
}
