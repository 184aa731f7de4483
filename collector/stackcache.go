package collector

import (
	"math/bits"
	"slices"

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
	stamp        uint64
	epoch, start uint32
	stack        sample.StackID
	generation   uint32
	kernel, user uint16
	cut          sample.Cut
}

// forget empties the cache.
func (c *stackCache) forget() {
	c.epoch++
	c.words = c.words[:0]
}

func (c *stackCache) slot(o *observation) *cachedStack {
	h := mix(mix(o.space.Stamp<<8|uint64(o.cut), o.kernel), o.user)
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

// holds reports whether slot is for o's stack.
func (c *stackCache) holds(slot *cachedStack, o *observation) bool {
	if slot.epoch != c.epoch || slot.stamp != o.space.Stamp || slot.cut != o.cut || slot.generation != o.generation ||
		int(slot.kernel) != len(o.kernel) || int(slot.user) != len(o.user) {
		return false
	}
	words := c.words[slot.start:]
	return slices.Equal(words[:len(o.kernel)], o.kernel) && slices.Equal(words[len(o.kernel):][:len(o.user)], o.user)
}

func (c *stackCache) put(slot *cachedStack, o *observation, stack sample.StackID) {
	if len(c.words)+len(o.kernel)+len(o.user) > stackCacheWords {
		c.forget()
	}
	*slot = cachedStack{
		stamp: o.space.Stamp, epoch: c.epoch, start: uint32(len(c.words)), stack: stack, generation: o.generation,
		kernel: uint16(len(o.kernel)), user: uint16(len(o.user)), cut: o.cut,
	}
	c.words = append(append(c.words, o.kernel...), o.user...)
}
